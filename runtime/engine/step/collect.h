#pragma once

#include <cstring>
#include <filesystem>
#include <span>
#include <vector>

#include "runtime/engine/step/rank_loop.h"
#include "runtime/io/report/trace.h"
#include "runtime/io/weights/model_writer.h"

// The end of a run: every rank calls these, and rank 0 gathers the others' parts and writes the file.

namespace baton {

/// Rank 0 calls `open`, and writes the ranks' shards piece by piece. A weight that no rank changes comes from
/// `source`. A buffer that several ranks write is saved as their mean, or as the first one's if it holds
/// integers.
void save_weights(RankLoop& loop, const WeightSource& source, const std::function<ModelWriter()>& open);

void save_trace(RankLoop& loop, const std::vector<Span>& spans, const std::filesystem::path& path);

/// Each rank's bytes, on rank 0.
std::vector<std::vector<char>> collect_bytes(RankLoop& loop, std::span<const char> own);

/// Each rank's plain record, on rank 0.
template <typename Record>
std::vector<Record> collect_records(RankLoop& loop, const Record& own) {
  std::vector<Record> records;
  for (const std::vector<char>& bytes :
       collect_bytes(loop, {reinterpret_cast<const char*>(&own), sizeof(own)})) {
    std::memcpy(&records.emplace_back(), bytes.data(), sizeof(own));
  }
  return records;
}

}  // namespace baton
