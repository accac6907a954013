#include "passes/schedule/simulator.h"

#include <algorithm>
#include <array>
#include <limits>

namespace baton {
namespace {

/// Runs one step. `free_at` holds when each stage can start, and then when it has ended.
template <typename Observer>
void run_tasks(const Pipeline& pipeline, const Order& order, std::vector<double>& free_at,
               const Observer& observe) {
  struct Timing {
    double seconds = 0;
    double latency = 0;
  };
  std::vector<std::array<Timing, 4>> timings(pipeline.chunks.size());
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    for (const Phase phase : {Phase::forward, Phase::backward, Phase::weight}) {
      timings[chunk][static_cast<int>(phase)] = {.seconds = pipeline.chunks[chunk].seconds(phase),
                                                 .latency = pipeline.latency_after(chunk, phase)};
    }
  }
  // The Fs and Bs of one micro-batch form a chain, so one time for each is enough.
  std::vector<double> arrival(pipeline.microbatches);
  // A stage's link carries one message at a time.
  std::vector<double> sent_at(pipeline.stages);
  for (const Turn& turn : order) {
    const Timing& timing = timings[turn.chunk][static_cast<int>(turn.phase)];
    const int stage = pipeline.stage_of_chunk[turn.chunk];
    double& now = free_at[stage];
    const bool chained = turn.phase != Phase::weight;
    const double start = chained ? std::max(now, arrival[turn.microbatch]) : now;
    now = start + timing.seconds;
    if (chained)
      arrival[turn.microbatch] =
          timing.latency > 0 ? sent_at[stage] = std::max(now, sent_at[stage]) + timing.latency : now;
    observe(turn, start, now);
  }
}

/// A tied weight shows as a run of cuts that cost something. Its holders are where that cost changes.
void reduce_tied_gradients(const Pipeline& pipeline, std::vector<double>& free_at) {
  std::vector<int> holders;
  double seconds = 0;
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    const double before = chunk == 0 ? 0 : pipeline.chunks[chunk].tied_seconds;
    const double after = chunk + 1 == pipeline.chunk_count() ? 0 : pipeline.chunks[chunk + 1].tied_seconds;
    if (before == after) continue;
    holders.push_back(pipeline.stage_of_chunk[chunk]);
    seconds = std::max(seconds, after);
    if (after > 0) continue;
    if (std::ranges::min(holders) != std::ranges::max(holders)) {
      double met = 0;
      for (const int stage : holders) met = std::max(met, free_at[stage]);
      for (const int stage : holders) free_at[stage] = met + seconds;
    }
    holders.clear();
    seconds = 0;
  }
}

void update_weights(const Pipeline& pipeline, std::vector<double>& free_at) {
  reduce_tied_gradients(pipeline, free_at);
  if (pipeline.ranks_meet) std::ranges::fill(free_at, std::ranges::max(free_at));
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    free_at[pipeline.stage_of_chunk[chunk]] += pipeline.chunks[chunk].update_seconds;
  }
}

/// When the first micro-batch of a first step reaches each stage.
std::vector<double> first_starts(const Pipeline& pipeline) {
  std::vector<double> starts(pipeline.stages, std::numeric_limits<double>::infinity());
  double now = 0;
  for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
    double& start = starts[pipeline.stage_of_chunk[chunk]];
    start = std::min(start, now);
    now += pipeline.chunks[chunk].forward_seconds + pipeline.latency_after(chunk, Phase::forward);
  }
  return starts;
}

}  // namespace

Schedule simulate(const Pipeline& pipeline, const Order& order) {
  Schedule schedule{.stage_of_chunk = pipeline.stage_of_chunk, .tasks = {}};
  schedule.tasks.reserve(order.size());
  std::vector<double> free_at(pipeline.stages);
  run_tasks(pipeline, order, free_at, [&](const Turn& turn, double start, double end) {
    schedule.tasks.push_back({.chunk = turn.chunk,
                              .phase = turn.phase,
                              .microbatch = turn.microbatch,
                              .start = start,
                              .end = end});
  });
  // Stable, so that a task that takes no time stays behind what it depends on.
  std::ranges::stable_sort(schedule.tasks, {}, &Task::end);
  return schedule;
}

double steady_step_seconds(const Pipeline& pipeline, const Order& order) {
  // The most that any stage advances in a step bounds the steady time from above, and falls towards it
  // from step to step. Stage 0's first step bounds it from below. Mostly the two agree at once.
  constexpr int most_steps = 6;
  constexpr double rounding = 1 + 1e-12;
  const double summing = pipeline.summing_seconds();
  std::vector<double> free_at = summing > 0 ? std::vector<double>(pipeline.stages) : first_starts(pipeline);
  double lower = 0;
  double upper = 0;
  for (int step = 0; step < most_steps; ++step) {
    const std::vector<double> before = free_at;
    if (summing > 0) std::ranges::fill(free_at, std::ranges::max(free_at) + summing);
    run_tasks(pipeline, order, free_at, [](const Turn&, double, double) {});
    update_weights(pipeline, free_at);
    if (step == 0) lower = std::max(free_at[0], std::ranges::max(pipeline.busy_seconds()));
    double least = std::numeric_limits<double>::infinity();
    upper = 0;
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      least = std::min(least, free_at[stage] - before[stage]);
      upper = std::max(upper, free_at[stage] - before[stage]);
    }
    if (upper <= std::max(lower, least) * rounding) break;
  }
  return upper;
}

std::vector<std::int64_t> peak_activation_bytes(const Pipeline& pipeline, const Order& order) {
  std::vector<std::int64_t> held(pipeline.stages);
  std::vector<std::int64_t> peak(pipeline.stages);
  for (const Turn& turn : order) {
    const int stage = pipeline.stage_of_chunk[turn.chunk];
    const ChunkCost& cost = pipeline.chunks[turn.chunk];
    peak[stage] = std::max(peak[stage], held[stage] + cost.surge(turn.phase));
    held[stage] += cost.growth(turn.phase);
  }
  return peak;
}

double bubble_rate(const Schedule& schedule) {
  const int stages = std::ranges::max(schedule.stage_of_chunk) + 1;
  std::vector<double> first(stages, std::numeric_limits<double>::infinity());
  double work = 0;
  double span = 0;
  for (const Task& task : schedule.tasks) {
    double& start = first[schedule.stage_of_chunk[task.chunk]];
    start = std::min(start, task.start);
    span = std::max(span, task.end - start);
    work += task.end - task.start;
  }
  return span > 0 ? 1 - (work / stages / span) : 0;
}

}  // namespace baton
