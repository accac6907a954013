#include "runtime/engine/kernels/attention.h"

#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

namespace baton {
namespace {

using at::Tensor;

constexpr std::int64_t kLength = 333;
constexpr std::int64_t kDepth = 41;

Tensor by_the_book(const Attention& given, const std::vector<Tensor>& operands) {
  const Tensor distances = at::arange(kLength) - at::arange(kLength).unsqueeze(1);
  Tensor sees = (distances.le(given.ahead) & distances.ge(-given.behind)).expand({2, 1, -1, -1});
  if (given.visible.defined()) sees = sees & given.visible.view({2, 1, 1, -1});
  if (given.query_groups.defined())
    sees = sees & given.query_groups.view({2, 1, -1, 1}).eq(given.key_groups.view({2, 1, 1, -1}));
  Tensor scores = operands[0].matmul(operands[1].mT()) * given.scale;
  if (given.mask.defined()) scores = scores + given.mask;
  const Tensor weights = scores.masked_fill(~sees, -1e300).softmax(-1) * sees;
  return (given.keep.defined() ? weights * given.keep : weights).matmul(operands[2]);
}

void expect_right(Attention attention, c10::ScalarType type) {
  std::vector<Tensor> wide;
  for (const auto& [operand, heads] :
       {std::pair(&attention.query, 3), {&attention.key, 1}, {&attention.value, 1}}) {
    *operand = at::randn({2, kLength, heads, kDepth}).to(type).transpose(1, 2);
    wide.push_back(operand->to(at::kDouble).requires_grad_());
  }
  attention.queries = attention.keys = kLength;
  attention.scale = 0.2;
  const Tensor grad = at::randn_like(attention.query);
  const Tensor expected = by_the_book(attention, wide);
  const std::vector<Tensor> gradients = torch::autograd::grad({expected}, wide, {grad.to(at::kDouble)});
  const auto expect_close = [&](const Tensor& found, const Tensor& wanted) {
    EXPECT_LT((found - wanted).abs().max().item<double>() / wanted.abs().max().item<double>(),
              type == at::kFloat ? 1e-5 : 1.5e-2);
  };
  const auto [out, logsumexp] = tiled_attention(attention);
  expect_close(out, expected);
  for (const std::array<Tensor, 3>& found : {tiled_attention_backward(attention, grad),
                                             tiled_attention_backward(attention, grad, out, logsumexp)}) {
    for (std::size_t index = 0; index < found.size(); ++index) expect_close(found[index], gradients[index]);
  }
}

TEST(TiledAttention, IsRightAcrossBlocksUnderEveryMask) {
  at::manual_seed(0);
  const Tensor documents = at::rand({2, kLength}).lt(0.02).cumsum(1);
  const Tensor visible = at::rand({2, kLength}).lt(0.8) & at::arange(kLength).lt(301);
  const Tensor keep = at::rand({2, 3, kLength, kLength}).lt(0.5) * 2.0;
  for (Attention attention : {Attention(),
                              {.ahead = 0},
                              {.behind = 101, .ahead = 7},
                              {.query_groups = documents, .key_groups = documents, .ahead = 0},
                              {.visible = visible, .behind = 2, .ahead = 0},
                              {.mask = at::randn({2, 1, kLength, kLength}), .keep = keep}}) {
    expect_right(attention, at::kFloat);
    for (const bool in_pairs : {false, true}) {
      attention.in_pairs = in_pairs;
      expect_right(attention, at::kBFloat16);
    }
  }
}

}  // namespace
}  // namespace baton
