#pragma once

#include <ATen/core/stack.h>

#include "runtime/engine/executor/operation.h"
#include "runtime/engine/kernels/quantized.h"

// The calls that a program for GPUs does not leave to the dispatcher.

namespace baton {

/// As a CpuKernel, for some samples.
using GpuCall = std::function<bool(torch::jit::Stack&, const Microbatch&)>;

/// Null for most.
GpuCall gpu_call_for(const Instruction& call, const Function& function, Context& context);

/// `baton::head_loss`, if a generated kernel is to run it.
bool run_head(torch::jit::Stack& stack, const Context& context, bool keeps);

/// The generated kernel for a head with that weight. Null if none is to be used.
const GpuKernel* head_kernel(const Context& context, bool forward, const at::Tensor& weight);

/// Null unless generated kernels are to decode the quantized weights.
Decode generated_decoding(const Context& context);

/// Whether a call of flash attention makes the host read the data or seed a generator.
bool needs_host(const Instruction& flash);

}  // namespace baton
