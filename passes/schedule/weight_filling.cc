#include "passes/schedule/weight_filling.h"

#include <algorithm>
#include <limits>

namespace baton {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// The latest start of each turn at which rank 0 can still end its step in `target_seconds`.
std::vector<double> latest_starts(const Pipeline& pipeline, const Order& skeleton, double target_seconds) {
  std::vector<double> rank_due(pipeline.ranks, never);
  rank_due[0] = target_seconds - pipeline.stages[0].weight_seconds;
  for (int stage = 0; stage < pipeline.stage_count(); ++stage) {
    if (pipeline.rank_of_stage[stage] == 0) rank_due[0] -= pipeline.stages[stage].update_seconds;
  }
  std::vector<double> microbatch_due(pipeline.microbatches, never);
  std::vector<double> latest(skeleton.size());
  for (std::size_t i = skeleton.size(); i-- > 0;) {
    const Turn& turn = skeleton[i];
    double& due = rank_due[pipeline.rank_of_stage[turn.stage]];
    due = std::min(due, microbatch_due[turn.microbatch] - pipeline.latency_after(turn.stage, turn.phase)) -
          pipeline.stages[turn.stage].seconds(turn.phase);
    latest[i] = microbatch_due[turn.microbatch] = due;
  }
  return latest;
}

struct RankState {
  bool started = false;
  double now = 0;
  /// How much longer it may be idle without missing the target.
  double spare_seconds = 0;
  std::int64_t held = 0;
  /// Those from `next_weight` on are still put off.
  Order weights;
  std::size_t next_weight = 0;
};

}  // namespace

Order fill_in_weights(const Pipeline& pipeline, const Order& skeleton, const std::vector<std::int64_t>& room,
                      const FillingRule& rule) {
  const std::vector<double> busy = pipeline.busy_seconds();
  const std::vector<double> latest =
      rule.spends_slack ? latest_starts(pipeline, skeleton, rule.target_seconds) : std::vector<double>();
  const double rounding = 1e-12 * rule.target_seconds;
  std::vector<RankState> ranks(pipeline.ranks);
  for (int rank = 0; rank < pipeline.ranks; ++rank) {
    ranks[rank].spare_seconds = rule.target_seconds - busy[rank];
    ranks[rank].weights.reserve(skeleton.size() / 2 / pipeline.ranks);
  }
  std::vector<double> arrival(pipeline.microbatches);
  Order order;
  order.reserve(skeleton.size() / 2 * 3);

  const auto run = [&](RankState& rank, const Turn& turn) {
    rank.now += pipeline.stages[turn.stage].seconds(turn.phase);
    rank.held += pipeline.stages[turn.stage].growth(turn.phase);
    order.push_back(turn);
  };
  for (std::size_t i = 0; i < skeleton.size(); ++i) {
    const Turn& turn = skeleton[i];
    const int rank_number = pipeline.rank_of_stage[turn.stage];
    RankState& rank = ranks[rank_number];
    const double ready = arrival[turn.microbatch];
    const auto goes_first = [&](const Turn& weight) {
      if (rank.held + pipeline.stages[turn.stage].surge(turn.phase) > room[rank_number]) return true;
      const double gap = ready - rank.now;
      const double seconds = pipeline.stages[weight.stage].weight_seconds;
      if (seconds <= std::max(gap, 0.0) + rounding) return true;
      if (gap <= rounding) return false;
      return rule.spends_slack ? rank.now + seconds <= latest[i] + rounding : gap > rank.spare_seconds;
    };
    while (rank.next_weight < rank.weights.size() && goes_first(rank.weights[rank.next_weight])) {
      run(rank, rank.weights[rank.next_weight++]);
    }
    if (ready > rank.now) {
      if (rank.started) rank.spare_seconds -= ready - rank.now;
      rank.now = ready;
    }
    rank.started = true;
    run(rank, turn);
    arrival[turn.microbatch] = rank.now + pipeline.latency_after(turn.stage, turn.phase);
    if (turn.phase == Phase::backward) rank.weights.push_back({turn.stage, Phase::weight, turn.microbatch});
  }
  for (RankState& rank : ranks) {
    while (rank.next_weight < rank.weights.size()) run(rank, rank.weights[rank.next_weight++]);
  }
  return order;
}

}  // namespace baton
