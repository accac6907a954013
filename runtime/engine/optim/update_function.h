#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "runtime/engine/optim/options.h"

namespace baton {

/// The numbers of a parameter group, such as `lr` and `betas.0`.
using Hyperparameters = std::map<std::string, double>;

/// One weight's, by the kinds under which a checkpoint holds it. It is empty before the first step.
using OptimizerState = std::map<std::string, at::Tensor>;

/// How an optimizer changes one weight.
struct UpdateFunction {
  /// Set where `Optimizer` has a kernel for it, in place of `apply`.
  std::optional<OptimizerKind> fused;
  /// Whether it may run on flat shards. Otherwise it needs the whole weight, in its shape.
  bool is_elementwise = true;
  /// It may change the gradient.
  std::function<void(const at::Tensor& weight, const at::Tensor& gradient, OptimizerState&,
                     const Hyperparameters&)>
      apply;
};

}  // namespace baton
