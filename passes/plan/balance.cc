#include "passes/plan/balance.h"

#include <algorithm>
#include <limits>
#include <vector>

namespace baton {
namespace {

/// What a stage is meant to take on.
struct Quota {
  /// Its work, against the other stages'.
  double share = 1;
  double room_bytes = std::numeric_limits<double>::infinity();
  /// The micro-batches that wait for B and for W when the stage holds the most.
  int before_backward = 0;
  int before_weight = 0;
};

double seconds_of(const StageCost& cost, int microbatches) {
  return (microbatches * (cost.forward_seconds + cost.backward_seconds + cost.weight_seconds)) +
         cost.update_seconds;
}

double bytes_of(const StageCost& cost, const Quota& quota) {
  return static_cast<double>(cost.state_bytes + (quota.before_backward * cost.bytes_until_backward) +
                             (quota.before_weight * cost.bytes_until_weight) + cost.surge(Phase::backward));
}

double fourth_power(double value) { return value * value * value * value; }

/// Dynamic programming over (stage, place). It minimises a sum of high powers of the loads rather than
/// the largest load, which also evens out the stages that are not the slowest. That sum is convex, so a
/// stage's best start moves on with its end, and each stage takes O(n log n).
class Balancer {
 public:
  Balancer(const Segments& segments, int microbatches, const std::vector<Quota>& quotas)
      : segments_(segments), microbatches_(microbatches), quotas_(quotas) {
    double shares = 0;
    for (const Quota& quota : quotas) shares += quota.share;
    const double seconds = seconds_of(segments.between(0, segments.last_place()), microbatches);
    shares_per_second_ = seconds > 0 ? shares / seconds : 0;
  }

  Bounds run() {
    const int stages = static_cast<int>(quotas_.size());
    const int last = segments_.last_place();
    const int spare = last - stages;
    before_.resize(last + 1);
    after_.resize(last + 1);
    starts_.assign(stages, std::vector<int>(last + 1));
    for (int stage = 0; stage < stages; ++stage) {
      const int first_end = stage + 1 == stages ? last : stage + 1;
      solve(stage, first_end, stage + 1 + spare, stage, stage == 0 ? 0 : stage + spare);
      std::swap(before_, after_);
    }
    Bounds bounds(stages + 1, last);
    for (int stage = stages - 1; stage >= 0; --stage) bounds[stage] = starts_[stage][bounds[stage + 1]];
    return bounds;
  }

 private:
  struct Cost {
    /// Negated, so that keeping the named cuts comes before all else.
    int named_cuts = 0;
    double penalty = 0;

    bool below(const Cost& other) const {
      return named_cuts != other.named_cuts ? named_cuts < other.named_cuts : penalty < other.penalty;
    }
  };

  double penalty(const Quota& quota, int start, int end) const {
    // With these weights, memory comes before speed, and an obscure cut weighs like 1% of imbalance.
    constexpr double overflow_weight = 1e6;
    constexpr double obscurity_weight = 1e-3;
    const StageCost cost = segments_.between(start, end);
    const double seconds = seconds_of(cost, microbatches_) + (2 * cost.crossing_seconds);
    const double fullness = bytes_of(cost, quota) / quota.room_bytes;
    const double overflow = fullness > 1 ? fourth_power(fullness * fullness) - 1 : 0;
    return (quota.share * fourth_power(seconds * shares_per_second_ / quota.share)) +
           (overflow_weight * overflow) + (obscurity_weight * segments_.obscurity(start));
  }

  void solve(int stage, int first_end, int last_end, int first_start, int last_start) {
    if (first_end > last_end) return;
    const int end = (first_end + last_end) / 2;
    int best_start = first_start;
    for (int start = first_start; start <= std::min(last_start, end - 1); ++start) {
      const Cost cost{.named_cuts = before_[start].named_cuts - (segments_.is_named(start) ? 1 : 0),
                      .penalty = before_[start].penalty + penalty(quotas_[stage], start, end)};
      if (start == first_start || cost.below(after_[end])) {
        after_[end] = cost;
        best_start = start;
      }
    }
    starts_[stage][end] = best_start;
    solve(stage, first_end, end - 1, first_start, best_start);
    solve(stage, end + 1, last_end, best_start, last_start);
  }

  const Segments& segments_;
  int microbatches_;
  const std::vector<Quota>& quotas_;
  double shares_per_second_ = 0;
  /// The least cost of reaching each place with the stages before this one, and with this one too.
  std::vector<Cost> before_;
  std::vector<Cost> after_;
  std::vector<std::vector<int>> starts_;
};

std::vector<Quota> in_flight(const Candidate& candidate) {
  std::vector<Quota> now(candidate.pipeline.stages.size());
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
    rank_seconds[pipeline.rank_of_stage[stage]] += seconds_of(cost, pipeline.microbatches);
    mean_seconds += seconds_of(cost, pipeline.microbatches) / pipeline.ranks;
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

Bounds equal_stages(const Segments& segments, int stages, int microbatches) {
  const std::vector<Quota> quotas(stages);
  return Balancer(segments, microbatches, quotas).run();
}

void rebalance(Candidate& candidate, int rounds) {
  std::vector<Quota> quotas = in_flight(candidate);
  Bounds bounds = candidate.bounds;
  for (int round = 0; round < rounds; ++round) {
    correct(quotas, candidate, bounds);
    bounds = Balancer(*candidate.segments, candidate.pipeline.microbatches, quotas).run();
    candidate.try_bounds(bounds);
  }
}

}  // namespace baton
