#pragma once

#include <filesystem>
#include <vector>

#include "runtime/report/trace.h"
#include "runtime/train/rank_loop.h"

// The end of a run: every rank calls these, and rank 0 gathers the others' parts and writes the file.

namespace baton {

/// Saves every weight but the constants, under all its names. One that no rank changes comes from `source`.
/// A buffer that several ranks write is saved as their mean, or as the first one's if it holds integers.
void save_weights(RankLoop& loop, const WeightSource& source, const std::filesystem::path& path);

void save_trace(RankLoop& loop, const std::vector<Span>& spans, const std::filesystem::path& path);

/// Each rank's `number`, on rank 0.
std::vector<std::int64_t> collect_numbers(RankLoop& loop, std::int64_t number);

}  // namespace baton
