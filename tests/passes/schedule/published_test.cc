// The figures are from Qi et al., "Zero Bubble Pipeline Parallelism" (ICLR 2024), tables 5 and 9.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "passes/schedule/named.h"
#include "passes/schedule/search.h"
#include "passes/schedule/simulator.h"

namespace baton {
namespace {

struct Setting {
  int stages;
  int microbatches;
  double forward, backward, weight, message;
};

struct Row {
  Setting setting;
  double one_f_one_b, zb_h1, zb_h2, searched;
};

constexpr Row rows[] = {
    {{8, 24, 18.522, 18.086, 9.337, 0.601}, 0.2431, 0.1585, 0.1083, 0.0433},
    {{8, 24, 29.718, 29.444, 19.927, 0.527}, 0.2347, 0.1323, 0.0698, 0.0029},
    {{16, 48, 11.347, 11.248, 8.132, 0.377}, 0.2552, 0.1397, 0.0672, 0.0066},
    {{32, 96, 10.419, 10.207, 7.715, 0.408}, 0.2646, 0.1421, 0.0641, 0.0038},
};

/// What a stage holds for one micro-batch, from its F to its W.
constexpr std::int64_t activation_bytes = 12;

Pipeline even_pipeline(const Setting& setting, ChunkPlacement placement = ChunkPlacement::round_robin,
                       int chunks_per_stage = 1) {
  const ChunkCost cost{.forward_seconds = setting.forward / chunks_per_stage,
                       .backward_seconds = setting.backward / chunks_per_stage,
                       .weight_seconds = setting.weight / chunks_per_stage,
                       .crossing_seconds = setting.message,
                       .bytes_until_backward = activation_bytes / chunks_per_stage,
                       .bytes_until_weight = activation_bytes / chunks_per_stage};
  return {.stages = setting.stages,
          .microbatches = setting.microbatches,
          .stage_of_chunk = place_chunks(placement, setting.stages, chunks_per_stage),
          .chunks = std::vector(setting.stages * chunks_per_stage, cost)};
}

struct Outcome {
  double bubble_rate;
  double idle_seconds;
  /// In micro-batches.
  double peak_memory;
};

Outcome outcome_of(const Pipeline& pipeline, const Order& order) {
  return {.bubble_rate = bubble_rate(simulate(pipeline, order)),
          .idle_seconds = steady_step_seconds(pipeline, order) - pipeline.busy_seconds()[0],
          .peak_memory = static_cast<double>(std::ranges::max(peak_activation_bytes(pipeline, order))) /
                         activation_bytes};
}

Outcome run(const std::string& name, const Setting& setting) {
  const NamedSchedule& schedule = *find_schedule(name);
  return outcome_of(even_pipeline(setting, schedule.placement, schedule.least_chunks),
                    schedule.order(setting.stages, schedule.least_chunks, setting.microbatches));
}

/// The published GPipe, 1F1B and interleaved schedules run B and W as one task and send after both.
Setting unsplit(Setting setting) {
  setting.backward += std::exchange(setting.weight, 0);
  return setting;
}

TEST(PublishedFigures, TheSimulatorGivesTheBubbleRatesToThreeDecimals) {
  for (const Row& row : rows) {
    SCOPED_TRACE(row.setting.forward);
    EXPECT_NEAR(run("1f1b", unsplit(row.setting)).bubble_rate, row.one_f_one_b, 5e-4);
    EXPECT_NEAR(run("zb-h1", row.setting).bubble_rate, row.zb_h1, 5e-4);
    EXPECT_NEAR(run("zb-h2", row.setting).bubble_rate, row.zb_h2, 5e-4);
  }
}

TEST(PublishedFigures, TheSearchMatchesThePapersWithTwiceTheMemoryOf1F1B) {
  for (const Row& row : rows) {
    SCOPED_TRACE(row.setting.forward);
    Pipeline pipeline = even_pipeline(row.setting);
    // B frees what W does not need. The next test shows that the figures are out of reach otherwise.
    for (ChunkCost& chunk : pipeline.chunks) chunk.bytes_until_weight = activation_bytes / 2;
    const int stages = row.setting.stages;
    const Outcome found = outcome_of(pipeline, search_order(pipeline, 2 * stages * activation_bytes));
    fmt::print("bubble rate {:.4f}, published {:.4f}\n", found.bubble_rate, row.searched);
    // The paper rounds to four decimals.
    EXPECT_LE(found.bubble_rate, row.searched + 5e-5);
    EXPECT_LE(found.peak_memory, 2 * stages);
  }
}

TEST(PublishedFigures, TheSearchIsNearALowerBoundWhereBFreesNothing) {
  for (const Row& row : rows) {
    const auto [p, m, f, b, w, c] = row.setting;
    const Pipeline pipeline = even_pipeline(row.setting);
    // The last stage has room to put off 2p Ws until after its last B. Stage 0 waits for all else.
    const double least_idle = ((p - 1) * (f + b + (2 * c))) - (((2 * p) - 1) * w);
    const double work = m * (f + b + w);
    EXPECT_GT(least_idle / (work + least_idle), row.searched);
    const Outcome found = outcome_of(pipeline, search_order(pipeline, 2 * p * activation_bytes));
    EXPECT_NEAR(found.idle_seconds, least_idle, 0.002 * work);
  }
}

TEST(PublishedFormulas, GiveEachSchedulesIdleTime) {
  const double f = 5;
  const double b = 4;
  const double w = 3;
  for (int p = 1; p <= 8; ++p) {
    SCOPED_TRACE(p);
    const Setting setting{p, 4 * p, f, b, w, 0};
    for (const auto& [name, chunks_per_stage] : {std::pair("gpipe", 1), {"1f1b", 1}, {"interleaved", 2}}) {
      EXPECT_NEAR(run(name, unsplit(setting)).idle_seconds, (p - 1) * (f + b + w) / chunks_per_stage, 1e-9)
          << name;
      // Baton sends B's result before W starts, which takes W off the critical path.
      EXPECT_NEAR(run(name, setting).idle_seconds, (p - 1) * (f + b) / chunks_per_stage, 1e-9) << name;
    }
    EXPECT_NEAR(run("zb-h1", setting).idle_seconds, (p - 1) * (f + b - w), 1e-9);
    EXPECT_NEAR(run("zb-h2", setting).idle_seconds, (p - 1) * (f + b - (2 * w)), 1e-9);
    EXPECT_LE(run("dualpipe-v", setting).idle_seconds, (p - 1) * (f + (2 * b) - w) / 2);
    EXPECT_NEAR(run("zb-v", {p, 4 * p, f, f, f, 0}).idle_seconds, 0, 1e-9);
  }
}

TEST(PublishedFormulas, GiveEachSchedulesMemory) {
  for (int p = 1; p <= 8; ++p) {
    SCOPED_TRACE(p);
    const Setting setting{p, 4 * p, 5, 4, 3, 0};
    EXPECT_EQ(run("gpipe", setting).peak_memory, 4 * p);
    EXPECT_EQ(run("1f1b", setting).peak_memory, p);
    EXPECT_LT(run("interleaved", setting).peak_memory, 1.5 * p);
    EXPECT_EQ(run("zb-h1", setting).peak_memory, p);
    EXPECT_EQ(run("zb-h2", setting).peak_memory, (2 * p) - 1);
    EXPECT_EQ(run("zb-v", setting).peak_memory, p);
    EXPECT_EQ(run("dualpipe-v", setting).peak_memory, p + 0.5);
  }
}

}  // namespace
}  // namespace baton
