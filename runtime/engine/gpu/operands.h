#pragma once

#include <ATen/core/Tensor.h>

#include <span>

// How a generated kernel sees tensors.

namespace baton {

/// With the leading axes of `domain`, and its own last one. It has as many rows as the domain, or broadcasts
/// to it. The result is a view where strides allow.
at::Tensor along_rows(const at::Tensor& tensor, at::IntArrayRef domain);

/// Whether each row has one element, or can be read in whole vectors of `lanes`.
bool suits_lanes(const at::Tensor& rows, int lanes);

/// Its axes lie in the order of the first of `models` that has those sizes and its columns innermost.
at::Tensor empty_like_one_of(std::span<const at::Tensor> models, at::IntArrayRef sizes,
                             const at::TensorOptions& options);

}  // namespace baton
