#include "runtime/engine/kernels/random.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

namespace baton {
namespace {

constexpr std::array kDistributions = {Distribution::uniform, Distribution::normal, Distribution::dropout};

RandomNumbers some_draws(Distribution distribution) {
  return {.distribution = distribution,
          .probability = 0.25,
          .seed = 7,
          .step = 3,
          .outer = 2,
          .samples = 100,
          .inner = 501};
}

TEST(RandomNumbers, DoNotDependOnHowTheSamplesAreCut) {
  for (const Distribution distribution : kDistributions) {
    RandomNumbers draws = some_draws(distribution);
    const at::Tensor whole = draw(draws, at::kFloat);
    draws.first_sample = 40;
    draws.samples = 7;
    EXPECT_TRUE(at::allclose(draw(draws, at::kFloat), whole.narrow(1, 40, 7), 1e-6, 0));
  }
}

TEST(RandomNumbers, AreTheSameOnThePathOfOtherDevices) {
  for (const Distribution distribution : kDistributions) {
    for (const c10::ScalarType type : {at::kFloat, at::kBFloat16}) {
      EXPECT_TRUE(draw(some_draws(distribution), type).equal(draw_portably(some_draws(distribution), type)));
    }
  }
}

TEST(RandomNumbers, HaveTheirDistributionsMoments) {
  const auto expect_moments = [](Distribution distribution, double mean, double variance) {
    const at::Tensor values = draw(some_draws(distribution), at::kFloat);
    EXPECT_NEAR(values.mean().item<double>(), mean, 0.015);
    EXPECT_NEAR(values.var().item<double>(), variance, 0.02 * variance);
  };
  expect_moments(Distribution::uniform, 0.5, 1.0 / 12);
  expect_moments(Distribution::normal, 0, 1);
  expect_moments(Distribution::dropout, 1, 1.0 / 3);
}

TEST(RandomNumbers, OfAnotherStepOperationOrSampleAreUncorrelated) {
  const RandomNumbers first = some_draws(Distribution::normal);
  for (const auto field : {&RandomNumbers::step, &RandomNumbers::operation, &RandomNumbers::first_sample}) {
    RandomNumbers second = first;
    ++(second.*field);
    EXPECT_NEAR((draw(first, at::kFloat) * draw(second, at::kFloat)).mean().item<double>(), 0, 0.015);
  }
}

}  // namespace
}  // namespace baton
