#pragma once

#include <ATen/core/stack.h>

#include "runtime/engine/executor/operation.h"

// The CpuKernels of matmuls and convolutions.

namespace baton::cpu {

bool mm(torch::jit::Stack& stack, Context& context);
bool addmm(torch::jit::Stack& stack, Context& context);
bool expert_mm(torch::jit::Stack& stack, Context& context);
bool convolution(torch::jit::Stack& stack, Context& context);
bool convolution_backward(torch::jit::Stack& stack, Context& context);

/// As `convolution_backward`, but adds the filters' gradient to that of `weight` instead of returning it.
bool accumulating_convolution_backward(torch::jit::Stack& stack, Context& context, int weight);

}  // namespace baton::cpu
