#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// The scans of compiler/ir/operator_ops.td, which says what each computes.

namespace baton::scans {

using Tensors = std::vector<at::Tensor>;

/// `operands` are in the order of the schema, without `starts`. One that is left out is undefined, and so is
/// its gradient.
struct Kernel {
  at::Tensor (*forward)(const Tensors& operands, const at::Tensor& starts);
  Tensors (*backward)(const at::Tensor& grad, const Tensors& operands, const at::Tensor& starts);
};

/// For contiguous float32 tensors on the CPU. The convolution's input may also be bf16.
extern const Kernel kLinearAttention, kSelectiveScan, kCausalConv;

/// For any device and type, from ATen's operators. Autograd can differentiate their `forward`.
extern const Kernel kPortableLinearAttention, kPortableSelectiveScan, kPortableCausalConv;

}  // namespace baton::scans
