#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/program/quantization.h"

namespace baton {

/// The weight that `packed` holds, on its device and in `dtype`.
at::Tensor dequantize(const at::Tensor& packed, const Quantization& quantization, c10::ScalarType dtype);

/// The same matrices as they are packed, in ATen's operators alone.
at::Tensor dequantize_portably(const at::Tensor& packed, const Quantization& quantization,
                               c10::ScalarType dtype);

}  // namespace baton
