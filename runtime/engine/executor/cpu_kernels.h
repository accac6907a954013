#pragma once

#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <string_view>

#include "runtime/engine/executor/operation.h"

namespace baton {

/// Replaces an operator's arguments on the stack with its results. For operands that it does not take, it
/// returns false and leaves their values as they were.
using CpuKernel = bool (*)(torch::jit::Stack&, Context&);

/// Null where LibTorch's kernel is the one to use.
CpuKernel cpu_kernel_for(std::string_view name, const Optimizations& optimizations);

/// Undefined for none. It is a reference, so that a kernel can tell whether the stack alone holds the tensor.
const at::Tensor& tensor_in(const c10::IValue& argument);

/// Runs a kernel of float32 also on half-precision operands that this CPU has no instructions for. Its first
/// `narrowed` results then get their type.
bool run_upcast(torch::jit::Stack& stack, std::size_t narrowed,
                c10::function_ref<bool(torch::jit::Stack&)> kernel);

/// Ends a CpuKernel.
template <class... Results>
bool give(torch::jit::Stack& stack, Results... results) {
  stack.clear();
  (stack.emplace_back(std::move(results)), ...);
  return true;
}

}  // namespace baton
