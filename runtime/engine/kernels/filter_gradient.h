#pragma once

#include <cstdint>

#include "runtime/engine/kernels/convolution.h"

namespace baton {

/// Writes the gradient of a convolution's weights to `result`, or adds it. `grad` is its output's.
void filter_gradient(const ConvolutionShape& shape, std::int64_t images, const float* input,
                     const float* grad, float* result, bool accumulate);

}  // namespace baton
