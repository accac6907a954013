#pragma once

#include <ATen/core/Tensor.h>

namespace baton {

/// A CPU tensor without contents. Reading them throws.
at::Tensor meta_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype);
at::Tensor meta_tensor(at::IntArrayRef sizes, c10::ScalarType dtype);
/// Frees the contents of a tensor and of its views.
void move_to_meta(const at::Tensor& tensor);

}  // namespace baton
