#pragma once

#include "runtime/engine/executor/operation.h"
#include "runtime/engine/executor/random_numbers.h"

namespace baton {

/// A fusion that a GPU's kernel runs.
class GpuFusion {
 public:
  GpuFusion(const Function& function, const Fusion& fusion, const Context& context);

  /// Computes its outputs. Returns false, having changed nothing, if its instructions are to run one by one.
  bool run(Frame& frame);

 private:
  const Function& function_;
  const Fusion& fusion_;
  const Context& context_;
  std::vector<RandomOperands> draws_;
};

}  // namespace baton
