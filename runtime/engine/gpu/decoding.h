#pragma once

#include "runtime/engine/gpu/kernels.h"

namespace baton {

/// The matrices as they are packed, in `dtype`. Undefined if no generated kernel decodes them.
at::Tensor decode_by(const GpuKernels& kernels, const at::Tensor& packed, const Quantization& quantization,
                     c10::ScalarType dtype);

}  // namespace baton
