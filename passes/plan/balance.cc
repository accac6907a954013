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
    Quota& quota = now[turn.stage];
    if (turn.phase == Phase::forward) {
      ++quota.before_backward;
      const StageCost& cost = candidate.pipeline.stages[turn.stage];
      if (bytes_of(cost, quota) >= bytes_of(cost, most[turn.stage])) most[turn.stage] = quota;
    } else if (turn.phase == Phase::backward) {
      --quota.before_backward;
      ++quota.before_weight;
    } else {
      --quota.before_weight;
    }
  }
  return most;
}

/// Shifts work away from the ranks that have too much at `bounds`, and shares each rank's memory
/// among its chunks as they use it there.
void correct(std::vector<Quota>& quotas, const Candidate& candidate, const Bounds& bounds) {
  const Pipeline& pipeline = candidate.pipeline;
  std::vector<double> stage_bytes(quotas.size());
  std::vector<double> rank_bytes(pipeline.ranks);
  std::vector<double> rank_seconds(pipeline.ranks);
  double mean_seconds = 0;
  double mean_bytes = 0;
  for (int stage = 0; stage < pipeline.stage_count(); ++stage) {
    const StageCost cost = candidate.segments->between(bounds[stage], bounds[stage + 1]);
    stage_bytes[stage] = 1 + bytes_of(cost, quotas[stage]);
    rank_bytes[pipeline.rank_of_stage[stage]] += stage_bytes[stage];
    const double seconds = quotas[stage].load * seconds_of(cost, pipeline.microbatches);
    rank_seconds[pipeline.rank_of_stage[stage]] += seconds;
    mean_seconds += seconds / pipeline.ranks;
    mean_bytes += stage_bytes[stage] / pipeline.ranks;
  }
  for (int stage = 0; stage < pipeline.stage_count(); ++stage) {
    const int rank = pipeline.rank_of_stage[stage];
    if (pipeline.stage_count() > pipeline.ranks && rank_seconds[rank] > 0) {
      const double ratio = std::clamp(mean_seconds / rank_seconds[rank], 0.5, 1.25);
      quotas[stage].share *= ratio * ratio;
    }
    if (candidate.memory) {
      // Where the budget is out of reach, this still evens out the ranks' memory.
      const double room = std::max(static_cast<double>(*candidate.memory), mean_bytes / 2);
      quotas[stage].room_bytes = room * stage_bytes[stage] / rank_bytes[rank];
    }
  }
}

}  // namespace

Bounds equal_stages(const Candidate& candidate) {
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
