#include "passes/plan/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tests/passes/plan/requests.h"
#include "tests/passes/schedule/validity.h"

namespace baton {
namespace {

/// Some blocks cannot be cut before, and some cuts are named, also at such blocks.
PlanRequest random_request(std::mt19937& random) {
  const int stages = between(random, 1, 4);
  const int blocks = between(random, 16, 40) * (between(random, 0, 3) == 0 ? 20 : 1);
  Chain chain = random_chain(random, blocks);
  for (int i = 0; i < blocks; ++i) {
    chain[i].can_cut = i % 2 == 0 || between(random, 0, 1) == 0;
    chain[i].cut_depth = between(random, 1, 4);
  }
  PlanRequest request = request_for(chain, stages);
  std::set<int> cuts;
  for (int count = between(random, -stages, stages - 1); count > 0; --count) {
    cuts.insert(between(random, 1, blocks - 1));
  }
  request.cuts.assign(cuts.begin(), cuts.end());
  request.most_microbatches = 8;
  if (between(random, 0, 1) == 0) request.microbatches = between(random, 1, 9);
  if (between(random, 0, 1) == 0) request.memory = between(random, 500, 3000) * blocks / stages;
  request.ranks_meet = between(random, 0, 1) == 0;
  if (between(random, 0, 3) == 0) {
    for (int stage = 0; stage < stages; ++stage) request.load.push_back(between(random, 2, 6) / 2.0);
  }
  return request;
}

TEST(Planner, KeepsToTheRequestWithEverySchedule) {
  for (int seed = 0; seed < 160; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    PlanRequest request = random_request(random);
    request.schedule = schedule_names()[seed % schedule_names().size()];
    const Plan plan = make_plan(request);
    EXPECT_EQ(broken_promise(plan.schedule, plan.microbatches), "");
    EXPECT_EQ(plan.microbatches, request.microbatches.value_or(std::min(plan.microbatches, 8)));
    EXPECT_EQ(std::ssize(plan.stages), request.stages);
    EXPECT_EQ(plan.cuts.size() + 1, plan.schedule.stage_of_chunk.size());
    EXPECT_EQ(std::ranges::adjacent_find(plan.cuts, std::greater_equal()), plan.cuts.end());
    EXPECT_TRUE(std::ranges::includes(plan.cuts, request.cuts));
    const Chain chain = request.chain_at(1);
    for (const int cut : plan.cuts) {
      EXPECT_TRUE(chain.at(cut).can_cut || std::ranges::binary_search(request.cuts, cut)) << cut;
    }
    EXPECT_EQ(plan.fits, !request.memory || bytes_needed(plan) <= *request.memory);
  }
}

TEST(Planner, AutoIsNoSlowerThanAnyNamedScheduleThatFits) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    PlanRequest request = random_request(random);
    const Plan chosen = make_plan(request);
    const std::vector<Plan> plans = compare_schedules(request);
    EXPECT_EQ(plans.back().cuts, chosen.cuts);
    EXPECT_EQ(plans.back().step_seconds, chosen.step_seconds);
    for (std::size_t i = 0; i + 1 < plans.size(); ++i) {
      request.schedule = plans[i].schedule_name;
      const Plan named = make_plan(request);
      EXPECT_EQ(named.step_seconds, plans[i].step_seconds);
      if (!named.fits) continue;
      EXPECT_TRUE(chosen.fits);
      EXPECT_LE(chosen.step_seconds, named.step_seconds * (1 + 1e-9)) << request.schedule;
    }
  }
}

TEST(Planner, TheBudgetThatAFailedPlanNeedsIsEnough) {
  for (int seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    PlanRequest request = random_request(random);
    request.schedule = schedule_names()[seed % schedule_names().size()];
    request.memory = 1;
    const Plan leanest = make_plan(request);
    ASSERT_FALSE(leanest.fits);
    request.memory = bytes_needed(leanest);
    EXPECT_TRUE(make_plan(request).fits);
  }
}

TEST(Planner, OneStageSplitsTheBatchOnlyToMeetTheBudget) {
  PlanRequest request = request_for(even_chain(10), 1);
  const Plan whole = make_plan(request);
  EXPECT_EQ(whole.microbatches, 1);
  EXPECT_NEAR(idle_share(whole), 0, 1e-12);
  request.memory = bytes_needed(whole) / 4;
  EXPECT_EQ(make_plan(request).microbatches, 4);
}

TEST(Planner, WeighsTheBubbleAgainstEachMicrobatchsOverhead) {
  PlanRequest request = request_for(even_chain(8), 4);
  request.schedule = "gpipe";
  EXPECT_EQ(make_plan(request).microbatches, 24);
  request.chain_at = [scaled = request.chain_at](std::int64_t samples) {
    Chain chain = scaled(samples);
    for (Block& block : chain) block.forward_seconds += 4e-3;
    return chain;
  };
  // A step takes 2 (84 + 4 m + 144 / m) ms.
  EXPECT_EQ(make_plan(request).microbatches, 6);
}

TEST(Planner, AutoTakesNoMoreChunksThanTheNamedCutsOrTheModelGive) {
  PlanRequest request = request_for(even_chain(16), 2);
  request.cuts = {3};
  EXPECT_EQ(make_plan(request).cuts, request.cuts);
  request.cuts = {3, 5, 9};
  EXPECT_EQ(make_plan(request).cuts, request.cuts);
  EXPECT_EQ(make_plan(request_for(even_chain(3), 3)).cuts, (std::vector{1, 2}));
}

TEST(Planner, TheSearchBeatsEveryNamedScheduleWhereWIsShort) {
  Chain chain = even_chain(8);
  for (Block& block : chain) block.weight_seconds /= 2;
  PlanRequest request = request_for(chain, 8);
  const std::vector<Plan> plans = compare_schedules(request);
  EXPECT_EQ(plans.back().schedule_name, "searched");
  for (std::size_t i = 0; i + 1 < plans.size(); ++i)
    EXPECT_LT(idle_share(plans.back()), idle_share(plans[i]));
}

TEST(Planner, PlansAModelThatCostsNothing) {
  PlanRequest request = request_for(Chain(200), 3);
  for (const std::string& name : schedule_names()) {
    request.schedule = name;
    const Plan plan = make_plan(request);
    EXPECT_EQ(broken_promise(plan.schedule, plan.microbatches), "") << name;
    EXPECT_EQ(idle_share(plan), 0) << name;
  }
}

}  // namespace
}  // namespace baton
