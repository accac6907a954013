#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/engine/kernels/matrix.h"

namespace baton {

/// Whether these are matrices of a half-precision type that this CPU has no instructions to multiply.
bool lacks_half_instructions(const at::Tensor& a, const at::Tensor& b);

/// a b + bias, in their type. `bias` is a dense row, or undefined. It upcasts the operands a block at a time,
/// so it runs at nearly the speed of float32 and makes no float32 copy of a weight.
at::Tensor multiply_upcast(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {});

/// The same for a right operand in any form, which has `width` columns. `multiply_block(left, first, count,
/// sum)` multiplies some rows of `a` by that many of them.
at::Tensor multiply_in_float32(
    const at::Tensor& a, std::int64_t width, const at::Tensor& bias,
    c10::function_ref<void(const Matrix&, std::int64_t, std::int64_t, const Output&)> multiply_block);

}  // namespace baton
