#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "runtime/engine/kernels/window.h"

namespace baton {

/// `max_pool2d_with_indices` of an image. Every window must cover some of it.
std::array<at::Tensor, 2> max_pool(const at::Tensor& image, const Window& window);

/// `grad` and `indices` are images.
at::Tensor max_pool_backward(const at::Tensor& grad, const at::Tensor& indices, c10::IntArrayRef input_sizes);

}  // namespace baton
