#include "runtime/engine/gpu/flash.h"

#include <gtest/gtest.h>

#include <random>

namespace baton {
namespace {

using at::Tensor;

constexpr std::int64_t kRows = 3;
constexpr std::int64_t kLength = 13;

Attention random_operands(std::int64_t keys = kLength) {
  // Heads of 12 need padding.
  return {.query = at::randn({kRows, 4, kLength, 12}, at::kHalf),
          .key = at::randn({kRows, 2, keys, 12}, at::kHalf),
          .value = at::randn({kRows, 2, keys, 12}, at::kHalf),
          .queries = kLength,
          .keys = keys,
          .scale = 0.3};
}

/// [B, 1, L, S].
Tensor sight_of(const Attention& attention) {
  const Tensor distances = at::arange(attention.keys) - at::arange(attention.queries).unsqueeze(1);
  Tensor sees = (distances.ge(-attention.behind) & distances.le(attention.ahead)).expand({kRows, -1, -1});
  if (attention.visible.defined()) sees = sees & attention.visible.unsqueeze(1);
  if (attention.key_groups.defined())
    sees = sees & attention.query_groups.unsqueeze(2).eq(attention.key_groups.unsqueeze(1));
  return sees.unsqueeze(1);
}

Tensor packed(const Tensor& by_head, const Tensor& places) {
  return places.defined()
             ? by_head.transpose(1, 2).flatten(0, 1).index_select(0, places).unsqueeze(0).transpose(1, 2)
             : by_head;
}

/// Of the queries and keys that the marks keep, or without marks of all. Returns the layout.
FlashLayout expect_exact(Attention attention, const Tensor& live_queries = {}, const Tensor& live_keys = {}) {
  std::vector<Tensor> wide;
  for (const Tensor& each : {attention.query, attention.key, attention.value})
    wide.push_back(each.to(at::kFloat).requires_grad_());
  Tensor sees = sight_of(attention);
  if (live_keys.defined()) {
    sees = sees & live_keys.view({kRows, 1, 1, -1});
    attention.query_places = live_queries.flatten().nonzero().flatten();
    attention.key_places = live_keys.flatten().nonzero().flatten();
  }
  const Tensor scores = wide[0].matmul(wide[1].repeat_interleave(2, 1).mT()) * attention.scale;
  const Tensor expected = packed(
      at::_safe_softmax(scores.masked_fill(~sees, -INFINITY), -1).matmul(wide[2].repeat_interleave(2, 1)),
      attention.query_places);
  const Tensor grad = at::randn(expected.sizes(), at::kHalf);
  expected.backward(grad.to(at::kFloat));

  attention.query = packed(attention.query, attention.query_places);
  attention.key = packed(attention.key, attention.key_places);
  attention.value = packed(attention.value, attention.key_places);
  FlashLayout layout = flash_layout(attention);
  const auto [out, logsumexp] = flash_attention({attention, layout});
  EXPECT_TRUE(at::allclose(out.to(at::kFloat), expected, 2e-3, 2e-3));
  const std::array gradients = flash_attention_backward({attention, layout}, grad, out, logsumexp);
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    const Tensor wanted =
        packed(wide[index].grad(), index == 0 ? attention.query_places : attention.key_places);
    EXPECT_TRUE(at::allclose(gradients[index].to(at::kFloat), wanted, 1e-2, 1e-2)) << "operand " << index;
  }
  return layout;
}

bool copies_nothing(const FlashLayout& layout) {
  return layout.size() == 1 && !layout[0].queries.defined() && !layout[0].keys.defined();
}

TEST(Flash, IsExactUnderAnyBandPaddingGroupsAndPacking) {
  at::manual_seed(0);
  std::mt19937 generator(0);
  const auto one_of = [&](std::vector<std::int64_t> choices) {
    return choices[generator() % choices.size()];
  };
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    Attention attention = random_operands(one_of({kLength, kLength, 5, 20}));
    const auto marks = [&](std::int64_t length) {
      const Tensor ends = at::randint(length + 1, {kRows, 1});
      const std::array kinds = {at::rand({kRows, length}).lt(0.7), at::arange(length).lt(ends),
                                at::arange(length).ge(ends)};
      const Tensor& chosen = kinds.at(generator() % kinds.size());
      chosen[0][0] = true;
      return chosen;
    };
    attention.behind = one_of({kNoBound, 0, 3});
    attention.ahead = one_of({kNoBound, 0, 0, 2});
    if (generator() % 2 == 0) attention.visible = marks(attention.keys);
    if (generator() % 3 == 0) {
      const Tensor groups = generator() % 2 == 0 ? at::randint(2, {kRows, 20}, at::kLong)
                                                 : at::rand({kRows, 20}).lt(0.2).cumsum(1);
      attention.query_groups = groups.narrow(1, 0, kLength);
      attention.key_groups = groups.narrow(1, 0, attention.keys);
    }
    generator() % 2 == 0 ? expect_exact(attention)
                         : expect_exact(attention, marks(kLength), marks(attention.keys));
  }
}

TEST(Flash, UsualBatchesAreOneLaunchThatCopiesNothing) {
  const Tensor real = at::arange(kLength).lt(at::tensor({5, 13, 9}).unsqueeze(1));
  for (const auto [behind, ahead] :
       {std::pair<std::int64_t, std::int64_t>(kNoBound, 0), {3, 0}, {2, 2}, {kNoBound, kNoBound}}) {
    Attention attention = random_operands();
    std::tie(attention.behind, attention.ahead) = std::pair(behind, ahead);
    attention.visible = at::ones_like(real);
    EXPECT_FALSE(expect_exact(attention).at(0).call.query_starts.defined()) << "without padding";
    attention.query_groups = attention.key_groups = at::arange(kLength).div(4, "floor").expand({kRows, -1});
    EXPECT_TRUE(copies_nothing(expect_exact(attention))) << "documents";
    attention.visible = real;
    EXPECT_TRUE(copies_nothing(expect_exact(attention, real, real))) << "packed rows";
  }
}

TEST(Flash, ItsBackwardDropsWhatItsForwardDropped) {
  at::manual_seed(0);
  Attention attention = random_operands();
  attention.ahead = 0;
  attention.visible = at::arange(kLength).lt(9).expand({kRows, -1});
  const FlashLayout layout = flash_layout(attention);
  const Flash flash{attention, layout, 0.5, 7};
  const auto [out, logsumexp] = flash_attention(flash);
  EXPECT_FALSE(at::allclose(out, flash_attention({attention, layout, 0.5, 8})[0], 0.1, 0.1));
  // The output is linear in the values.
  const Tensor of_value = flash_attention_backward(flash, out, out, logsumexp)[2];
  const auto squares = out.to(at::kFloat).square().sum().item<double>();
  EXPECT_NEAR((of_value.to(at::kFloat) * attention.value).sum().item<double>(), squares, 1e-3 * squares);
}

}  // namespace
}  // namespace baton
