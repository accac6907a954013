#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

#include <functional>

#include "runtime/program/quantization.h"

namespace baton {

/// Gives the matrices as they are packed, in that type, or an undefined tensor if it cannot.
using Decode = std::function<at::Tensor(const at::Tensor& packed, const Quantization&, c10::ScalarType)>;

/// The weight that `packed` holds, on its device and in `dtype`. It tries `decode` first.
at::Tensor dequantize(const at::Tensor& packed, const Quantization& quantization, c10::ScalarType dtype,
                      const Decode& decode = {});

/// The same matrices as they are packed, in ATen's operators alone.
at::Tensor dequantize_portably(const at::Tensor& packed, const Quantization& quantization,
                               c10::ScalarType dtype);

/// `baton::quantized_mm` on these arguments, with one whole matrix decoded at a time.
at::Tensor quantized_mm_by(const Decode& decode, const torch::jit::Stack& arguments);

}  // namespace baton
