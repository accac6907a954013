#pragma once

#include <array>

#include "runtime/engine/gpu/kernels.h"
#include "runtime/engine/kernels/head_loss.h"

// `baton::head_loss` with generated kernels. A block takes two matmuls and one kernel between them.

namespace baton {

/// A few tokens at a time. With `keeps`, it is `kKeepingHeadLoss`.
std::array<at::Tensor, 4> head_loss_by(const GpuKernels& kernels, const GpuKernel& kernel, const Head& head,
                                       bool keeps = false);

/// A few classes at a time. Adds the weight's gradient to `sum`, and returns the bias's.
at::Tensor add_head_gradients(const GpuKernels& kernels, const GpuKernel& kernel, const Head& head,
                              const at::Tensor& grad, const at::Tensor& logsumexp, const at::Tensor& sum);

/// `sum = beta sum + a b` in one launch, where `sum` may be float32 beside half-precision factors.
void multiply_into(at::Tensor sum, const at::Tensor& a, const at::Tensor& b, int beta);

}  // namespace baton
