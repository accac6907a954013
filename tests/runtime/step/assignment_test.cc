#include "runtime/engine/step/assignment.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace baton {
namespace {

using testing::ElementsAre;

TEST(Assignment, PartsGetEqualWorkAndNotEqualSamples) {
  const std::vector<double> work = {10, 90, 20, 30, 15, 15};
  EXPECT_THAT(assign_by_work(work, 2, 6), ElementsAre(ElementsAre(1), ElementsAre(0, 2, 3, 4, 5)));
}

TEST(Assignment, NoPartGetsMoreSamplesThanFitOrNoneAtAll) {
  const std::vector<double> work = {10, 90, 20, 30, 15, 15};
  EXPECT_THAT(assign_by_work(work, 2, 3), ElementsAre(ElementsAre(0, 1, 5), ElementsAre(2, 3, 4)));
  EXPECT_THAT(assign_by_work(std::vector<double>(3), 3, 3), testing::Each(testing::SizeIs(1)));
}

TEST(Sizes, PolynomialsMultiplyDivideAndTakeTheirValues) {
  const Size length = Size::of({.kind = Factor::Kind::length, .base = {.fixed = 100}, .usual = 0.5});
  const Size halves = Size::of({.kind = Factor::Kind::quotient, .base = length + 1, .divisor = 2});
  const Size size = 3 * kSampleCount * (length + (-1)) * halves;
  const std::vector<std::int64_t> lengths = {7};
  EXPECT_EQ(size.at({2, lengths}), 3 * 2 * 6 * 4);
  EXPECT_EQ(size.at(2), 3 * 2 * 99 * 50);
  EXPECT_EQ(size.at(Extent::usual(2)), 3 * 2 * 49 * 25);
  EXPECT_EQ(divided(size, length + (-1)), 3 * kSampleCount * halves);
  EXPECT_EQ(divided(size, length), std::nullopt);
  EXPECT_EQ(to_string(halves), "div(l0<100>+1,2)");
}

}  // namespace
}  // namespace baton
