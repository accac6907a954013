#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "passes/schedule/named.h"
#include "passes/schedule/search.h"
#include "passes/schedule/simulator.h"
#include "tests/passes/schedule/validity.h"

namespace baton {
namespace {

int between(std::mt19937& random, int least, int most) {
  return least + static_cast<int>(random() % (most - least + 1));
}

/// Many costs are 0, as those of a frozen chunk are.
Pipeline random_pipeline(std::mt19937& random, ChunkPlacement placement, int stages, int chunks_per_stage,
                         int microbatches) {
  const auto amount = [&] { return std::max(0, between(random, -20, 100)); };
  Pipeline pipeline{.stages = stages,
                    .microbatches = microbatches,
                    .stage_of_chunk = place_chunks(placement, stages, chunks_per_stage),
                    .chunks = {},
                    .ranks_meet = between(random, 0, 3) == 0};
  for (int chunk = 0; chunk < stages * chunks_per_stage; ++chunk) {
    pipeline.chunks.push_back({.forward_seconds = amount() * 1e-3,
                               .backward_seconds = amount() * 1e-3,
                               .weight_seconds = amount() * 1e-3,
                               .update_seconds = amount() * 1e-3,
                               .crossing_seconds = amount() * 1e-4,
                               .state_bytes = amount(),
                               .bytes_until_backward = amount(),
                               .bytes_until_weight = amount(),
                               .bytes_during_backward = amount()});
  }
  return pipeline;
}

std::int64_t bytes_needed(const Pipeline& pipeline, const Order& order) {
  std::vector<std::int64_t> bytes = peak_activation_bytes(pipeline, order);
  std::ranges::transform(bytes, pipeline.state_bytes(), bytes.begin(), std::plus());
  return std::ranges::max(bytes);
}

/// Calls `check` with a random pipeline and a named schedule's order for it.
template <typename Check>
void for_random_cases(int count, const Check& check) {
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const NamedSchedule& named = named_schedules()[seed % named_schedules().size()];
    const int stages = between(random, 1, 6);
    const int chunks_per_stage = between(random, named.least_chunks, std::min(named.most_chunks, 4));
    const int microbatches = between(random, 1, 16);
    check(random_pipeline(random, named.placement, stages, chunks_per_stage, microbatches),
          named.order(stages, chunks_per_stage, microbatches));
  }
}

TEST(NamedSchedules, TakeAnyNumberOfStagesAndMicrobatches) {
  std::mt19937 random(0);
  for (const NamedSchedule& named : named_schedules()) {
    for (int chunks_per_stage = named.least_chunks; chunks_per_stage <= std::min(named.most_chunks, 4);
         ++chunks_per_stage) {
      for (int stages = 1; stages <= 9; ++stages) {
        for (int count = 1; count <= (3 * stages) + 2; ++count) {
          const Pipeline pipeline = random_pipeline(random, named.placement, stages, chunks_per_stage, count);
          ASSERT_EQ(broken_promise(simulate(pipeline, named.order(stages, chunks_per_stage, count)), count),
                    "")
              << fmt::format("{}: {} stages of {} chunks, {} micro-batches", named.name, stages,
                             chunks_per_stage, count);
        }
      }
    }
  }
}

TEST(Search, IsValidAndNoSlowerThanANamedScheduleInItsMemory) {
  for_random_cases(700, [](const Pipeline& pipeline, const Order& named) {
    const std::int64_t memory = bytes_needed(pipeline, named);
    const Order found = search_order(pipeline, memory);
    EXPECT_EQ(broken_promise(simulate(pipeline, found), pipeline.microbatches), "");
    EXPECT_LE(bytes_needed(pipeline, found), memory);
    EXPECT_LE(steady_step_seconds(pipeline, found), steady_step_seconds(pipeline, named));
  });
}

TEST(Search, IsValidWithoutABudget) {
  for_random_cases(200, [](const Pipeline& pipeline, const Order& /*named*/) {
    EXPECT_EQ(broken_promise(simulate(pipeline, search_order(pipeline, {})), pipeline.microbatches), "");
  });
}

TEST(Search, GivesTheLeanestOrderWhereNothingFits) {
  for_random_cases(200, [](const Pipeline& pipeline, const Order& named) {
    const Order found = search_order(pipeline, 0);
    EXPECT_EQ(broken_promise(simulate(pipeline, found), pipeline.microbatches), "");
    EXPECT_LE(bytes_needed(pipeline, found), bytes_needed(pipeline, named));
  });
}

/// Runs steps one after another by the definition alone, and returns the mean time of the later ones.
double long_run_step_seconds(const Pipeline& pipeline, const Order& order) {
  constexpr int steps = 120;
  std::vector<double> now(pipeline.stages);
  double halfway = 0;
  for (int step = 0; step < 2 * steps; ++step) {
    if (step == steps) halfway = now[0];
    std::vector<double> arrival(pipeline.microbatches);
    std::vector<double> link_free_at(pipeline.stages);
    for (const Turn& turn : order) {
      double& clock = now[pipeline.stage_of_chunk[turn.chunk]];
      if (turn.phase != Phase::weight) clock = std::max(clock, arrival[turn.microbatch]);
      clock += pipeline.chunks[turn.chunk].seconds(turn.phase);
      if (turn.phase == Phase::weight) continue;
      const double latency = pipeline.latency_after(turn.chunk, turn.phase);
      double& link = link_free_at[pipeline.stage_of_chunk[turn.chunk]];
      if (latency > 0) link = std::max(link, clock) + latency;
      arrival[turn.microbatch] = latency > 0 ? link : clock;
    }
    if (pipeline.ranks_meet) std::ranges::fill(now, std::ranges::max(now));
    for (int chunk = 0; chunk < pipeline.chunk_count(); ++chunk) {
      now[pipeline.stage_of_chunk[chunk]] += pipeline.chunks[chunk].update_seconds;
    }
  }
  return (now[0] - halfway) / steps;
}

TEST(SteadyStep, IsThatOfALongRun) {
  for_random_cases(700, [](const Pipeline& pipeline, const Order& order) {
    const double expected = long_run_step_seconds(pipeline, order);
    EXPECT_NEAR(steady_step_seconds(pipeline, order), expected, 1e-3 * expected);
  });
}

}  // namespace
}  // namespace baton
