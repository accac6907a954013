#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// A rank's gradients. Those that are always summed together lie in one flat block, which is laid out
/// alike on all ranks that have it, so that one all-reduce sums them all with no packing.
class GradientBlocks {
 public:
  /// `weights` are the trained weights that the rank holds, ascending.
  GradientBlocks(const Program& program, std::span<const int> weights, c10::Device device);

  /// By the index in Program::weights; undefined for all other weights.
  const std::vector<at::Tensor>& gradients() const { return gradients_; }
  /// The blocks that hold just the gradients of an `all_reduce` action's weights.
  std::vector<at::Tensor> blocks_of(const Action& all_reduce) const;

 private:
  std::vector<at::Tensor> gradients_;
  std::vector<at::Tensor> blocks_;
  std::vector<int> block_of_weight_;
};

}  // namespace baton
