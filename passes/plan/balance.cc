#include "passes/plan/balance.h"

#include <algorithm>
#include <vector>

#include "passes/plan/quotas.h"

namespace baton {
namespace {

std::vector<Quota> equal_quotas(const Candidate& candidate) {
  std::vector<Quota> quotas;
  quotas.reserve(candidate.loads.size());
  for (const double load : candidate.loads) quotas.push_back({.share = 1 / load, .load = load});
  return quotas;
}

std::vector<Quota> in_flight(const Candidate& candidate) {
  std::vector<Quota> now = equal_quotas(candidate);
  std::vector<Quota> most = now;
  for (const Turn& turn : candidate.order) {
    Quota& quota = now[turn.chunk];
    if (turn.phase == Phase::forward) {
      ++quota.before_backward;
      const ChunkCost& cost = candidate.pipeline.chunks[turn.chunk];
      if (bytes_of(cost, quota) >= bytes_of(cost, most[turn.chunk])) most[turn.chunk] = quota;
    } else if (turn.phase == Phase::backward) {
      --quota.before_backward;
      ++quota.before_weight;
    } else {
      --quota.before_weight;
    }
  }
  return most;
}

/// Shifts work away from the stages that have too much at `bounds`, and shares each stage's memory
/// among its chunks as they use it there.
void correct(std::vector<Quota>& quotas, const Candidate& candidate, const Bounds& bounds) {
  const Pipeline& pipeline = candidate.pipeline;
  std::vector<double> chunk_bytes(quotas.size());
  std::vector<double> stage_bytes(pipeline.stages);
  std::vector<double> stage_seconds(pipeline.stages);
  double mean_seconds = 0;
  double mean_bytes = 0;
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    const ChunkCost cost = candidate.segments->between(bounds[chunk], bounds[chunk + 1]);
    chunk_bytes[chunk] = 1 + bytes_of(cost, quotas[chunk]);
    stage_bytes[pipeline.stage_of_chunk[chunk]] += chunk_bytes[chunk];
    const double seconds = quotas[chunk].load * seconds_of(cost, pipeline.microbatches);
    stage_seconds[pipeline.stage_of_chunk[chunk]] += seconds;
    mean_seconds += seconds / pipeline.stages;
    mean_bytes += chunk_bytes[chunk] / pipeline.stages;
  }
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    const int stage = pipeline.stage_of_chunk[chunk];
    if (pipeline.chunk_count() > pipeline.stages && stage_seconds[stage] > 0) {
      const double ratio = std::clamp(mean_seconds / stage_seconds[stage], 0.5, 1.25);
      quotas[chunk].share *= ratio * ratio;
    }
    if (candidate.memory) {
      // Where the budget is out of reach, this still evens out the stages' memory.
      const double room = std::max(static_cast<double>(*candidate.memory), mean_bytes / 2);
      quotas[chunk].room_bytes = room * chunk_bytes[chunk] / stage_bytes[stage];
    }
  }
}

}  // namespace

Bounds equal_chunks(const Candidate& candidate) {
  return cut_to_quotas(*candidate.segments, candidate.pipeline.microbatches, equal_quotas(candidate));
}

void rebalance(Candidate& candidate, int rounds) {
  std::vector<Quota> quotas = in_flight(candidate);
  Bounds bounds = candidate.bounds;
  for (int round = 0; round < rounds; ++round) {
    correct(quotas, candidate, bounds);
    bounds = cut_to_quotas(*candidate.segments, candidate.pipeline.microbatches, quotas);
    candidate.try_bounds(bounds);
  }
}

}  // namespace baton
