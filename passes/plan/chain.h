#pragma once

#include <cstdint>
#include <vector>

namespace baton {

/// One operation of the forward graph with its share of the backward graph, for one micro-batch.
struct Block {
  double forward_seconds = 0;
  double backward_seconds = 0;
  double weight_seconds = 0;
  /// In the first forward pass, for totals or a whole region, before all other tasks.
  double summing_seconds = 0;
  /// Once a step: the optimizer's pass over the weights that this block is the first to use.
  double update_seconds = 0;

  /// Weights, gradients and optimizer state.
  std::int64_t state_bytes = 0;
  /// Held from the end of F to the end of B.
  std::int64_t bytes_until_backward = 0;
  /// Held from the end of B to the end of W, where W is put off.
  std::int64_t bytes_until_weight = 0;

  // The rest is about a cut just before this block.
  bool can_cut = true;
  /// The depth of the outermost module that starts here. People read the plan, so small is better.
  int cut_depth = 0;
  /// What crosses forwards. About as much comes back.
  std::int64_t crossing_bytes = 0;
  double crossing_seconds = 0;
  /// What a chunk that starts here holds from F to B besides its blocks' own: inputs that it received.
  std::int64_t entry_bytes = 0;
  /// Once a step: reducing the gradients of weights that are used on both sides.
  double tied_seconds = 0;
};

/// A model as the planner sees it, in operation order.
using Chain = std::vector<Block>;

}  // namespace baton
