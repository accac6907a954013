#include "runtime/engine/kernels/scans.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "runtime/engine/kernels/by_autograd.h"

namespace baton::scans {
namespace {

using at::Tensor;
using Step = std::function<Tensor(const Tensors& operands, std::int64_t token, Tensor& state)>;

/// Sequences start at both sides of a chunk's end, and one has a single token.
Tensor starts_of(std::int64_t sequences, std::int64_t length) {
  const Tensor starts = at::zeros({sequences, length}, at::kBool);
  starts.select(1, 0).fill_(true);
  for (const std::int64_t token : {17, 63, 64}) starts[0].slice(0, token, token + 1).fill_(true);
  return starts;
}

/// Both kernels give what `step` does token by token in float64, and its gradients.
void expect_as(const Step& step, std::initializer_list<Kernel> kernels, const Tensors& operands) {
  const Tensor starts = starts_of(operands[0].size(0), operands[0].size(1));
  const auto reference = [&](const Tensors& x) {
    Tensor state = at::zeros({starts.size(0), 1, 1, 1}, at::kDouble);
    Tensors outputs;
    for (std::int64_t token = 0; token < starts.size(1); ++token) {
      state = state * (~starts.select(1, token)).view({-1, 1, 1, 1});
      outputs.push_back(step(x, token, state));
    }
    return Tensors{at::stack(outputs, 1)};
  };
  Tensors wide;
  for (const Tensor& each : operands) wide.push_back(each.defined() ? each.to(at::kDouble) : each);
  const Tensor out = reference(wide)[0];
  const Tensor grad = at::randn(out.sizes());
  const Tensors grads = gradients_by_autograd(reference, wide, {grad.to(at::kDouble)});
  const auto error = [](const Tensor& found, const Tensor& wanted) {
    return ((found - wanted).norm() / wanted.norm().clamp_min(1e-3)).item<double>();
  };
  for (const Kernel& kernel : kernels) {
    EXPECT_LT(error(kernel.forward(operands, starts), out), 1e-5);
    const Tensors found = kernel.backward(grad, operands, starts);
    for (std::size_t index = 0; index < grads.size(); ++index) {
      if (grads[index].defined()) EXPECT_LT(error(found[index], grads[index]), 2e-5) << "operand " << index;
    }
  }
}

Tensor attend(const Tensors& x, std::int64_t token, Tensor& state) {
  const auto now = [&](int index) {
    return x[index].select(1, token).repeat_interleave(x[2].size(2) / x[index].size(2), 1).unsqueeze(-1);
  };
  state = state * now(3).exp();
  Tensor update = now(2).mT();
  if (x[4].defined()) update = (update - (now(1) * state).sum(2, true)) * now(4).unsqueeze(-1);
  state = state + (now(1) * update);
  return (now(0) * state).sum(2);
}

struct Shape {
  std::int64_t length, key_heads, keys, values, decays;
  bool erases;
};

TEST(LinearAttention, IsItsRecurrence) {
  // The last two cross the kernel's outer checkpoints, and the portable form's blocks.
  for (const auto [length, key_heads, keys, values, decays, erases] : {Shape{1, 4, 3, 5, 1, true},
                                                                       {150, 4, 20, 83, 1, true},
                                                                       {150, 2, 33, 40, 33, true},
                                                                       {97, 1, 16, 64, 1, false},
                                                                       {1100, 2, 4, 3, 1, true},
                                                                       {300, 4, 128, 2, 128, true}}) {
    SCOPED_TRACE(length);
    const Tensor key = at::randn({2, length, key_heads, keys});
    expect_as(attend, {kLinearAttention, kPortableLinearAttention},
              {at::randn_like(key), key / key.norm(2, -1, true), at::randn({2, length, 4, values}),
               -at::rand({2, length, 4, decays}).pow(8), erases ? at::rand({2, length, 4}) : Tensor()});
  }
}

TEST(SelectiveScan, IsItsRecurrence) {
  const auto step = [](const Tensors& x, std::int64_t token, Tensor& state) {
    const auto now = [&](int index) { return x[index].select(1, token).unsqueeze(1).unsqueeze(1); };
    state = (state * (now(1).mT() * x[2]).exp()) + (now(0).mT() * now(3));
    return (state * now(4)).sum({1, 3});
  };
  for (const auto [length, channels, states] :
       {std::array<std::int64_t, 3>{1, 3, 1}, {150, 37, 19}, {140, 1100, 16}}) {
    SCOPED_TRACE(length);
    expect_as(
        step, {kSelectiveScan, kPortableSelectiveScan},
        {at::randn({2, length, channels}), at::rand({2, length, channels}), -at::rand({channels, states}),
         at::randn({2, length, states}), at::randn({2, length, states})});
  }
}

TEST(CausalConv, SeesNoEarlierSequence) {
  const auto step = [](const Tensors& x, std::int64_t token, Tensor& window) {
    window = window.expand({-1, 1, x[1].size(0), x[1].size(1)}).slice(3, 1);
    window = at::cat({window, x[0].select(1, token).unsqueeze(1).unsqueeze(-1)}, 3);
    const Tensor sum = (window * x[1]).sum({1, 3});
    return x[2].defined() ? sum + x[2] : sum;
  };
  for (const auto [length, channels, taps] :
       {std::array<std::int64_t, 3>{2, 3, 4}, {150, 437, 4}, {70, 16, 2}}) {
    expect_as(step, {kCausalConv, kPortableCausalConv},
              {at::randn({3, length, channels}), at::randn({channels, taps}),
               taps > 2 ? at::randn({channels}) : Tensor()});
  }
}

}  // namespace
}  // namespace baton::scans
