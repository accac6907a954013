#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

// Tensors that already lie side by side, evenly spaced in one storage, are joined without a copy.

namespace baton {

/// `at::stack` as a view, or undefined if the parts do not lie so.
at::Tensor stacked_view(std::span<const at::Tensor> parts, std::int64_t axis);

/// `at::cat` as a view, or undefined.
at::Tensor concatenated_view(std::span<const at::Tensor> parts, std::int64_t axis);

/// If float32 `parts` fill a stretch of memory together, replaces them with uninitialised ones that lie
/// alike.
bool replace_with_parts_of_a_new_whole(std::span<at::Tensor> parts);

}  // namespace baton
