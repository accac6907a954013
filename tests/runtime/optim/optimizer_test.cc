#include "runtime/engine/optim/optimizer.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

namespace baton {
namespace {

constexpr double kRate = 0.01;

template <class Peer, class PeerOptions>
void expect_same_steps(const OptimizerOptions& options, const PeerOptions& peer_options) {
  for (const c10::ScalarType type : {at::kFloat, at::kDouble}) {
    const at::Tensor value = at::randn({37, 1001}, type), gradient = at::empty_like(value);
    const at::Tensor expected = value.clone().requires_grad_();
    Optimizer optimizer(options, {value}, {gradient}, {{2 * kRate, options.weight_decay}});
    Peer peer({expected}, peer_options);
    for (int step = 1; step <= 4; ++step) {
      expected.mutable_grad() = gradient.uniform_(1, 2) * 0.5;
      peer.step();
      optimizer.step(step, 0.5, at::scalar_tensor(0.5));
    }
    EXPECT_TRUE(at::allclose(value, expected, 1e-5, 1e-6));
  }
}

TEST(Optimizer, StepsAsSgdDoes) {
  expect_same_steps<torch::optim::SGD>({}, torch::optim::SGDOptions(kRate));
  expect_same_steps<torch::optim::SGD>({.momentum = 0.9, .weight_decay = 0.1},
                                       torch::optim::SGDOptions(kRate).momentum(0.9).weight_decay(0.1));
}

TEST(Optimizer, StepsAsAdamAndAdamWDo) {
  expect_same_steps<torch::optim::Adam>({.kind = OptimizerKind::adam, .weight_decay = 0.05},
                                        torch::optim::AdamOptions(kRate).weight_decay(0.05));
  expect_same_steps<torch::optim::AdamW>({.kind = OptimizerKind::adamw, .weight_decay = 0.1},
                                         torch::optim::AdamWOptions(kRate).weight_decay(0.1));
}

}  // namespace
}  // namespace baton
