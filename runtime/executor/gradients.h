#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "runtime/executor/weight_store.h"

namespace baton {

/// Sums one step's gradients into the store. The first part overwrites, so nothing is zeroed.
class Gradients {
 public:
  explicit Gradients(WeightStore& weights) : weights_(weights) {}

  void begin_step();
  void add(int weight, const at::Tensor& part);
  void finish(int weight);

 private:
  WeightStore& weights_;
  std::vector<bool> started_;
};

}  // namespace baton
