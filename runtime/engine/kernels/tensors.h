#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/engine/kernels/matrix.h"

// How the CPU kernels see tensors. An image is [N, C, H, W], and lies in memory as [N, H, W, C].

namespace baton {

/// What the CPU kernels take: float32 in main memory, with at least one element.
bool is_plain_float(const at::Tensor& tensor);

at::Tensor new_floats(c10::IntArrayRef sizes);
at::Tensor new_floats(c10::IntArrayRef sizes, c10::IntArrayRef strides);
at::Tensor new_image(c10::IntArrayRef sizes, c10::ScalarType type = at::kFloat);

bool is_image(const at::Tensor& tensor);
/// The same values, copied only if they do not lie as an image's do.
at::Tensor as_image(const at::Tensor& tensor);

/// Whether both have the same sizes and each element at the same offset.
bool lie_alike(const at::Tensor& first, const at::Tensor& second);

/// Whether `tensor` is dense and the only way to its memory, so that its holder may overwrite it.
bool is_disposable(const at::Tensor& tensor);

Matrix matrix_of(const at::Tensor& tensor);

/// Null for an undefined tensor.
inline const float* floats_of(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<const float*>(tensor.const_data_ptr()) : nullptr;
}
inline float* mutable_floats_of(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<float*>(tensor.mutable_data_ptr()) : nullptr;
}

}  // namespace baton
