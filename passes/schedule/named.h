#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "passes/schedule/pipeline.h"

namespace baton {

/// A published schedule. It takes any number of stages and of micro-batches.
struct NamedSchedule {
  std::string name;
  ChunkPlacement placement = ChunkPlacement::round_robin;
  int least_chunks = 1;
  int most_chunks = 1;
  Order (*order)(int stages, int chunks_per_stage, int microbatches) = nullptr;
  /// Where no B may come before the last F of its run of `sequence_chunks`. Null if it has no such form.
  Order (*order_of_runs)(int stages, int microbatches, int sequence_chunks) = nullptr;
};

const std::vector<NamedSchedule>& named_schedules();

/// Null if there is none of that name.
const NamedSchedule* find_schedule(std::string_view name);

/// Whether each stage runs all its Fs before any B.
inline bool runs_forwards_first(std::string_view schedule, int microbatches) {
  return schedule == "gpipe" || microbatches == 1;
}

}  // namespace baton
