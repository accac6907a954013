#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <utility>
#include <vector>

namespace baton {

/// Makes sharded units of weights whole while functions use them.
class UnitMover {
 public:
  virtual ~UnitMover() = default;

  virtual void gather(int unit) = 0;
  /// Until the weight's unit has arrived.
  virtual void await(int weight) = 0;
  virtual void release(int unit) = 0;
  /// Gives the weight's unit whole gradients, with any contents, unless it has them.
  virtual void open_gradients(int weight) = 0;
  /// Adds those to the shards, and lets go of them.
  virtual void scatter(int unit) = 0;
};

/// A rank's weights, by their index in Program::weights. Those that it does not hold are undefined.
struct WeightStore {
  /// Contiguous, in their computed types.
  std::vector<at::Tensor> values;
  /// Contiguous, in their masters' types, and defined for trained weights alone.
  std::vector<at::Tensor> gradients;
  /// Of the weights that are also read in a lower precision. Whoever changes `values` clears it.
  std::map<std::pair<int, c10::ScalarType>, at::Tensor> casts;
  /// Null unless values or gradients come and go during a step.
  UnitMover* mover = nullptr;
};

}  // namespace baton
