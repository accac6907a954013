#include "passes/schedule/weight_filling.h"

#include <algorithm>
#include <limits>

namespace baton {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// The latest start of each turn at which stage 0 can still end its step in `target_seconds`.
std::vector<double> latest_starts(const Pipeline& pipeline, const Order& skeleton, double target_seconds) {
  std::vector<double> stage_due(pipeline.stages, never);
  stage_due[0] = target_seconds - pipeline.chunks[0].weight_seconds;
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    if (pipeline.stage_of_chunk[chunk] == 0) stage_due[0] -= pipeline.chunks[chunk].update_seconds;
  }
  std::vector<double> microbatch_due(pipeline.microbatches, never);
  std::vector<double> latest(skeleton.size());
  for (std::size_t i = skeleton.size(); i-- > 0;) {
    const Turn& turn = skeleton[i];
    double& due = stage_due[pipeline.stage_of_chunk[turn.chunk]];
    due = std::min(due, microbatch_due[turn.microbatch] - pipeline.latency_after(turn.chunk, turn.phase)) -
          pipeline.chunks[turn.chunk].seconds(turn.phase);
    latest[i] = microbatch_due[turn.microbatch] = due;
  }
  return latest;
}

struct StageState {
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
  std::vector<StageState> stages(pipeline.stages);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    stages[stage].spare_seconds = rule.target_seconds - busy[stage];
    stages[stage].weights.reserve(skeleton.size() / 2 / pipeline.stages);
  }
  std::vector<double> arrival(pipeline.microbatches);
  Order order;
  order.reserve(skeleton.size() / 2 * 3);

  const auto run = [&](StageState& stage, const Turn& turn) {
    stage.now += pipeline.chunks[turn.chunk].seconds(turn.phase);
    stage.held += pipeline.chunks[turn.chunk].growth(turn.phase);
    order.push_back(turn);
  };
  for (std::size_t i = 0; i < skeleton.size(); ++i) {
    const Turn& turn = skeleton[i];
    const int stage_number = pipeline.stage_of_chunk[turn.chunk];
    StageState& stage = stages[stage_number];
    const double ready = arrival[turn.microbatch];
    const auto goes_first = [&](const Turn& weight) {
      if (stage.held + pipeline.chunks[turn.chunk].surge(turn.phase) > room[stage_number]) return true;
      const double gap = ready - stage.now;
      const double seconds = pipeline.chunks[weight.chunk].weight_seconds;
      if (seconds <= std::max(gap, 0.0) + rounding) return true;
      if (gap <= rounding) return false;
      return rule.spends_slack ? stage.now + seconds <= latest[i] + rounding : gap > stage.spare_seconds;
    };
    while (stage.next_weight < stage.weights.size() && goes_first(stage.weights[stage.next_weight])) {
      run(stage, stage.weights[stage.next_weight++]);
    }
    if (ready > stage.now) {
      if (stage.started) stage.spare_seconds -= ready - stage.now;
      stage.now = ready;
    }
    stage.started = true;
    run(stage, turn);
    arrival[turn.microbatch] = stage.now + pipeline.latency_after(turn.chunk, turn.phase);
    if (turn.phase == Phase::backward) stage.weights.push_back({turn.chunk, Phase::weight, turn.microbatch});
  }
  for (StageState& stage : stages) {
    while (stage.next_weight < stage.weights.size()) run(stage, stage.weights[stage.next_weight++]);
  }
  return order;
}

}  // namespace baton
