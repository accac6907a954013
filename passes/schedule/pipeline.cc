#include "passes/schedule/pipeline.h"

#include <algorithm>
#include <numeric>

namespace baton {

std::vector<int> place_chunks(ChunkPlacement placement, int stages, int chunks_per_stage) {
  std::vector<int> stage_of_chunk;
  for (int local = 0; local < chunks_per_stage; ++local) {
    const bool upwards = placement == ChunkPlacement::v && local % 2 == 1;
    for (int stage = 0; stage < stages; ++stage)
      stage_of_chunk.push_back(upwards ? stages - 1 - stage : stage);
  }
  return stage_of_chunk;
}

std::vector<double> Pipeline::busy_seconds() const {
  std::vector<double> busy(stages);
  for (int chunk = 0; chunk < chunk_count(); ++chunk) {
    const ChunkCost& cost = chunks[chunk];
    const double work = cost.forward_seconds + cost.backward_seconds + cost.weight_seconds +
                        (skips_summing ? 0 : cost.summing_seconds);
    busy[stage_of_chunk[chunk]] += (microbatches * work) + cost.update_seconds;
  }
  return busy;
}

double Pipeline::summing_seconds() const {
  if (skips_summing) return 0;
  std::vector<double> by_stage(stages);
  for (int chunk = 0; chunk < chunk_count(); ++chunk)
    by_stage[stage_of_chunk[chunk]] += chunks[chunk].summing_seconds;
  return std::reduce(by_stage.begin(), by_stage.end()) + ((microbatches - 1) * std::ranges::max(by_stage));
}

std::vector<std::int64_t> Pipeline::state_bytes() const {
  std::vector<std::int64_t> bytes(stages);
  for (int chunk = 0; chunk < chunk_count(); ++chunk)
    bytes[stage_of_chunk[chunk]] += chunks[chunk].state_bytes;
  return bytes;
}

}  // namespace baton
