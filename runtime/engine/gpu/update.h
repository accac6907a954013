#pragma once

#include <array>

#include "runtime/engine/gpu/kernels.h"
#include "runtime/program/gpu.h"

namespace baton {

/// Flat float32 tensors of one weight. `moments` has as many as the optimizer keeps.
struct UpdatedWeight {
  at::Tensor master;
  at::Tensor gradient;
  std::vector<at::Tensor> moments;
  /// Gets the master in its own type, unless it is undefined.
  at::Tensor narrow;
};

/// One pass of a generated kernel. `factors` has one number for each UpdateFactor, and `scale` multiplies the
/// gradient. Returns false, having done nothing, if the program has no kernel for it.
bool update_by(const GpuKernels& kernels, const UpdatedWeight& weight, const at::Tensor& factors,
               const at::Tensor& scale);

}  // namespace baton
