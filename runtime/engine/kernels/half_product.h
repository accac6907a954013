#pragma once

#include <ATen/core/Tensor.h>

namespace baton {

/// Whether these are matrices of a half-precision type that this CPU has no instructions to multiply.
bool lacks_half_instructions(const at::Tensor& a, const at::Tensor& b);

/// a b + bias, in their type. `bias` is a dense row, or undefined. It upcasts the operands a block at a time,
/// so it runs at nearly the speed of float32 and makes no float32 copy of a weight.
at::Tensor multiply_upcast(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {});

}  // namespace baton
