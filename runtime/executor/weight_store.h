#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <utility>
#include <vector>

namespace baton {

/// A rank's weights, by their index in Program::weights. Those that it does not hold are undefined.
struct WeightStore {
  /// Contiguous, in their computed types.
  std::vector<at::Tensor> values;
  /// Contiguous, in their masters' types, and defined for trained weights alone.
  std::vector<at::Tensor> gradients;
  /// Of the weights that are also read in a narrower type. Whoever changes `values` clears it.
  std::map<std::pair<int, c10::ScalarType>, at::Tensor> casts;
};

}  // namespace baton
