#include "passes/schedule/simulator.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "passes/schedule/chart.h"
#include "passes/schedule/named.h"

namespace baton {
namespace {

/// Two stages and four micro-batches, where F, B and W take a second each.
Pipeline two_stages(ChunkPlacement placement = ChunkPlacement::round_robin, int chunks_per_stage = 1) {
  const ChunkCost cost{.forward_seconds = 1, .backward_seconds = 1, .weight_seconds = 1};
  return {.stages = 2,
          .microbatches = 4,
          .stage_of_chunk = place_chunks(placement, 2, chunks_per_stage),
          .chunks = std::vector(2 * chunks_per_stage, cost)};
}

Order order_of(const char* name, const Pipeline& pipeline) {
  return find_schedule(name)->order(pipeline.stages, pipeline.chunk_count() / pipeline.stages,
                                    pipeline.microbatches);
}

double step_seconds(const char* name, const Pipeline& pipeline) {
  return steady_step_seconds(pipeline, order_of(name, pipeline));
}

TEST(Simulator, RanksThatMeetLoseTheOverlapOfSteps) {
  Pipeline pipeline = two_stages();
  EXPECT_DOUBLE_EQ(step_seconds("zb-h2", pipeline), 12);
  pipeline.ranks_meet = true;
  EXPECT_DOUBLE_EQ(step_seconds("zb-h2", pipeline), 13);
}

TEST(Simulator, CountsTheOptimizer) {
  Pipeline pipeline = two_stages();
  pipeline.chunks[1].update_seconds = 5;
  EXPECT_DOUBLE_EQ(step_seconds("zb-h2", pipeline), 17);
}

TEST(Simulator, ATiedWeightMakesItsHoldersMeet) {
  Pipeline pipeline = two_stages();
  pipeline.chunks[1].tied_seconds = 0.5;
  EXPECT_DOUBLE_EQ(step_seconds("zb-h2", pipeline), 13.5);
}

TEST(Simulator, AWeightTiedAcrossTheEndsOfAVCostsNothing) {
  Pipeline pipeline = two_stages(ChunkPlacement::v, 2);
  const double untied = step_seconds("zb-v", pipeline);
  for (int chunk = 1; chunk < 4; ++chunk) pipeline.chunks[chunk].tied_seconds = 0.5;
  EXPECT_DOUBLE_EQ(step_seconds("zb-v", pipeline), untied);
}

TEST(Simulator, AMessageWithinAStageTakesNoTime) {
  Pipeline pipeline = two_stages(ChunkPlacement::v, 2);
  const double before = step_seconds("zb-v", pipeline);
  pipeline.chunks[2].crossing_seconds = 10;
  EXPECT_DOUBLE_EQ(step_seconds("zb-v", pipeline), before);
}

TEST(Simulator, CountsWhatWaitsForBAndForWAndWhatBNeeds) {
  Pipeline pipeline = two_stages();
  for (ChunkCost& chunk : pipeline.chunks) {
    chunk.bytes_until_backward = 100;
    chunk.bytes_until_weight = 10;
    chunk.bytes_during_backward = 1;
  }
  EXPECT_EQ(peak_activation_bytes(pipeline, order_of("zb-h1", pipeline)),
            (std::vector<std::int64_t>{201, 111}));
}

TEST(Chart, ShowsEachTaskAndEachGap) {
  Pipeline pipeline = two_stages();
  pipeline.microbatches = 2;
  EXPECT_EQ(text_chart(simulate(pipeline, order_of("zb-h1", pipeline)), 30),
            "stage 0  F0-F1-...B0-W0-B1-W1-\n"
            "stage 1  ...F0-B0-F1-B1-W0-W1-\n"
            "F forward, B input gradient, W weight gradient, . idle\n"
            "numbers are micro-batches; a column is 333 ms\n");
}

TEST(Chart, KeepsItsWidthForManyTasksAndForTasksThatTakeNoTime) {
  Pipeline pipeline = two_stages(ChunkPlacement::v, 2);
  pipeline.microbatches = 300;
  EXPECT_EQ(text_chart(simulate(pipeline, order_of("zb-v", pipeline)), 60).find('\n'), 60U);
  pipeline.chunks.assign(4, {});
  EXPECT_EQ(text_chart(simulate(pipeline, order_of("zb-v", pipeline)), 60).find('\n'), 60U);
}

}  // namespace
}  // namespace baton
