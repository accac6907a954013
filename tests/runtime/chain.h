#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// A model of square layers `x = tanh(x @ w.T)`, whose loss is the sum of the last one's squares.
struct Chain {
  int layers = 4;
  std::int64_t width = 7;
  std::int64_t batch_size = 12;
  /// Whether the last layer uses the first one's weight.
  bool tied = false;

  /// Whether the seed of the backward pass is scaled, and rounded to float16.
  bool scales_loss = false;

  /// One count for each stage. Each holds one chunk.
  std::vector<int> replicas = {1};
  int microbatches = 4;
  Sharding shard = Sharding::none;

  /// All forward passes, then all backward passes.
  Program program() const;
  at::Tensor initial(int weight) const;
  at::Tensor batch(std::int64_t step, std::int64_t samples) const;
  /// By LibTorch's autograd, on the whole batch.
  std::pair<double, std::vector<at::Tensor>> loss_and_gradients(const std::vector<at::Tensor>& weights,
                                                                const at::Tensor& input) const;

  int weights() const { return layers - (tied ? 1 : 0); }
  int weight_of(int layer) const { return layer % weights(); }
};

}  // namespace baton
