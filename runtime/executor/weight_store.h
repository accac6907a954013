#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace baton {

/// A rank's weights, by their index in Program::weights. Those that it does not hold are undefined.
struct WeightStore {
  /// Contiguous.
  std::vector<at::Tensor> values;
  /// Contiguous, and defined for trained weights alone.
  std::vector<at::Tensor> gradients;
};

}  // namespace baton
