#include "runtime/engine/kernels/operators.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "runtime/engine/kernels/portable_attention.h"

namespace baton {
namespace {

TEST(Attention, GivesLibTorchsResultsAndGradientsOnEveryPath) {
  const auto leaf = [] { return at::randn({2, 3, 6, 4}, at::kDouble).requires_grad_(); };
  const at::Tensor query = leaf(), key = leaf(), value = leaf();
  const at::Tensor mask = at::randn({2, 1, 6, 6}, at::kDouble), grad = at::randn({2, 3, 6, 4}, at::kDouble);
  const at::Tensor expected = at::scaled_dot_product_attention(query, key, value, mask);
  expected.backward(grad);

  const at::NoGradGuard no_grad;
  for (const auto& [forward, backward] :
       {std::pair(&attention, &attention_backward), {&portable_attention, &portable_attention_backward}}) {
    const auto [out, logsumexp] = forward(query, key, value, mask, false, 0.5);
    const auto [query_grad, key_grad, value_grad] =
        backward(grad, query, key, value, mask, out, logsumexp, false, 0.5);
    EXPECT_TRUE(at::allclose(out, expected));
    EXPECT_TRUE(at::allclose(query_grad, query.grad()));
    EXPECT_TRUE(at::allclose(key_grad, key.grad()));
    EXPECT_TRUE(at::allclose(value_grad, value.grad()));
  }
}

TEST(BatchNorm, ReturnsTheRunningStatisticsInsteadOfChangingThem) {
  const at::Tensor input = at::randn({8, 3, 5}), mean = at::zeros({3}), variance = at::ones({3});
  const auto results = batch_norm(input, {}, {}, mean, variance, 0.1, 1e-5);
  EXPECT_TRUE(at::allclose(std::get<3>(results), 0.1 * input.mean({0, 2}), 1e-4, 1e-6));
  EXPECT_TRUE(at::allclose(std::get<4>(results), 0.9 + (0.1 * input.var({0, 2}))));
  EXPECT_TRUE(mean.equal(at::zeros({3})) && variance.equal(at::ones({3})));
}

TEST(Operators, GiveShapesOnMetaTensors) {
  const at::Tensor heads = at::empty({2, 3, 6, 4}, at::kMeta);
  EXPECT_EQ(std::get<1>(attention(heads, heads, heads, {}, true, 1)).sizes(), at::IntArrayRef({2, 3, 6}));
  EXPECT_EQ(std::get<1>(batch_norm(heads, {}, {}, {}, {}, 0.1, 1e-5)).numel(), 3);
}

}  // namespace
}  // namespace baton
