#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "passes/plan/planner.h"
#include "passes/schedule/named.h"
#include "passes/schedule/simulator.h"
#include "tests/passes/plan/requests.h"

namespace baton {
namespace {

struct Way {
  std::vector<int> cuts;
  double seconds = 0;
  std::int64_t bytes = 0;
};

std::vector<ChunkCost> chunks_of(const Chain& chain, const std::vector<int>& cuts) {
  std::vector<ChunkCost> chunks;
  for (int i = 0; i < std::ssize(chain); ++i) {
    const Block& block = chain[i];
    if (i == 0) chunks.push_back({.bytes_until_backward = block.entry_bytes});
    if (std::ranges::binary_search(cuts, i)) {
      chunks.back().bytes_during_backward += block.crossing_bytes;
      chunks.push_back({.crossing_seconds = block.crossing_seconds,
                        .bytes_until_backward = block.entry_bytes,
                        .bytes_during_backward = block.crossing_bytes});
    }
    ChunkCost& chunk = chunks.back();
    chunk.forward_seconds += block.forward_seconds;
    chunk.backward_seconds += block.backward_seconds;
    chunk.weight_seconds += block.weight_seconds;
    chunk.update_seconds += block.update_seconds;
    chunk.state_bytes += block.state_bytes;
    chunk.bytes_until_backward += block.bytes_until_backward;
    chunk.bytes_until_weight += block.bytes_until_weight;
  }
  return chunks;
}

/// Simulates every set of cuts that includes the named ones. The request fixes all else.
std::vector<Way> every_way(const PlanRequest& request) {
  const NamedSchedule& named = *find_schedule(request.schedule);
  const Chain chain = request.chain_at(request.samples / *request.microbatches);
  const Order order = named.order(request.stages, *request.chunks_per_stage, *request.microbatches);
  Pipeline pipeline{
      .stages = request.stages,
      .microbatches = *request.microbatches,
      .stage_of_chunk = place_chunks(named.placement, request.stages, *request.chunks_per_stage),
      .chunks = {}};
  std::vector<Way> ways;
  std::vector<char> chosen(chain.size() - 1);
  std::fill_n(chosen.begin(), pipeline.chunk_count() - 1, 1);
  do {
    Way way;
    for (int i = 0; i < std::ssize(chosen); ++i) {
      if (chosen[i] != 0) way.cuts.push_back(i + 1);
    }
    if (!std::ranges::includes(way.cuts, request.cuts)) continue;
    pipeline.chunks = chunks_of(chain, way.cuts);
    way.seconds = steady_step_seconds(pipeline, order);
    const std::vector<std::int64_t> state = pipeline.state_bytes();
    const std::vector<std::int64_t> peak = peak_activation_bytes(pipeline, order);
    for (int stage = 0; stage < request.stages; ++stage)
      way.bytes = std::max(way.bytes, state[stage] + peak[stage]);
    ways.push_back(way);
  } while (std::ranges::prev_permutation(chosen).found);
  return ways;
}

PlanRequest random_request(std::mt19937& random, int stages, int blocks) {
  const NamedSchedule& named = named_schedules()[random() % named_schedules().size()];
  PlanRequest request = request_for(random_chain(random, blocks), stages);
  request.schedule = named.name;
  request.chunks_per_stage = named.least_chunks;
  request.microbatches = between(random, 1, 6);
  request.samples = *request.microbatches;
  return request;
}

/// Sets a budget that some way meets, half of the time, and drops the ways that exceed it.
void draw_budget(std::mt19937& random, PlanRequest& request, std::vector<Way>& ways) {
  if (between(random, 0, 1) == 0) return;
  std::ranges::stable_sort(ways, {}, &Way::bytes);
  request.memory = ways[random() % ((ways.size() / 4) + 1)].bytes;
  std::erase_if(ways, [&](const Way& way) { return way.bytes > *request.memory; });
}

TEST(Cuts, EqualThoseOfABruteForceSearchOnSmallCases) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int stages = between(random, 2, 4);
    const int blocks = between(random, 8, 14);
    PlanRequest request = random_request(random, stages, blocks);
    if (seed % 3 == 0) request.cuts = {between(random, 1, blocks - 1)};
    std::vector<Way> ways = every_way(request);
    draw_budget(random, request, ways);
    // Several ways can be equally fast, where a stage is off the critical path.
    const double best = std::ranges::min(ways, {}, &Way::seconds).seconds;
    std::erase_if(ways, [&](const Way& way) { return way.seconds > best * (1 + 1e-8); });

    const Plan plan = make_plan(request);
    const auto same = std::ranges::find(ways, plan.cuts, &Way::cuts);
    ASSERT_NE(same, ways.end()) << plan.step_seconds << " s, but the best is " << best;
    EXPECT_NEAR(plan.step_seconds, same->seconds, 1e-12);
    EXPECT_EQ(bytes_needed(plan), same->bytes);
  }
}

TEST(Cuts, ComeCloseToABruteForceSearchWhereThePlannerCannotTryEveryWay) {
  constexpr int cases = 30;
  double mean_ratio = 0;
  for (int seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    PlanRequest request = random_request(random, 6, 26);
    request.stages /= *request.chunks_per_stage;
    request.samples = *request.microbatches += 6;
    std::vector<Way> ways = every_way(request);
    draw_budget(random, request, ways);
    const Plan plan = make_plan(request);
    const double ratio = plan.step_seconds / std::ranges::min(ways, {}, &Way::seconds).seconds;
    EXPECT_TRUE(plan.fits);
    EXPECT_LE(ratio, 1.03);
    mean_ratio += ratio / cases;
  }
  EXPECT_LE(mean_ratio, 1.005);
}

TEST(Cuts, FollowTheWorkAndNotTheWeights) {
  Chain chain = even_chain(12);
  chain.back().state_bytes = 1'000'000;
  chain.front().forward_seconds += 12e-3;
  PlanRequest request = request_for(chain, 2);
  request.schedule = "1f1b";
  EXPECT_EQ(make_plan(request).cuts, std::vector{4});
}

TEST(Cuts, GiveLessToAStageWithFewerReplicas) {
  PlanRequest request = request_for(even_chain(400), 3);
  request.schedule = "zb-h2";
  request.load = {1, 2, 2};
  const Plan plan = make_plan(request);
  EXPECT_EQ(plan.cuts, (std::vector{200, 300}));
  EXPECT_NEAR(idle_share(plan), 0, 1e-9);
  // The last stage holds five micro-batches of 100 blocks twice over.
  EXPECT_EQ(plan.stages[2].peak_activation_bytes, 5 * (24 / plan.microbatches) * 100 * 100 * 2);
}

TEST(Cuts, MoveToAModuleBoundaryOnlyWhereThatCostsLittle) {
  const auto cut_with_boundary_at = [](int boundary) {
    Chain chain = even_chain(1000);
    for (Block& block : chain) block.cut_depth = 5;
    chain[boundary].cut_depth = 1;
    PlanRequest request = request_for(chain, 2);
    request.schedule = "zb-h2";
    return make_plan(request).cuts.at(0);
  };
  EXPECT_EQ(cut_with_boundary_at(502), 502);
  EXPECT_EQ(cut_with_boundary_at(550), 500);
}

}  // namespace
}  // namespace baton
