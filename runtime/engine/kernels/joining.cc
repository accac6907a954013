#include "runtime/engine/kernels/joining.h"

#include <c10/core/WrapDimMinimal.h>

#include "runtime/engine/kernels/tensors.h"

namespace baton {
namespace {

/// The elements from each part to the next, or 0.
std::int64_t spacing_of(std::span<const at::Tensor> parts) {
  if (parts.size() < 2 || !is_plain_float(parts[0])) return 0;
  const at::Tensor& first = parts[0];
  const std::int64_t spacing = parts[1].storage_offset() - first.storage_offset();
  for (std::int64_t index = 1; index < std::ssize(parts); ++index) {
    const at::Tensor& part = parts[index];
    if (!is_plain_float(part) || !part.is_alias_of(first) || !lie_alike(part, first) ||
        part.storage_offset() != first.storage_offset() + (index * spacing)) {
      return 0;
    }
  }
  return spacing > 0 ? spacing : 0;
}

}  // namespace

at::Tensor stacked_view(std::span<const at::Tensor> parts, std::int64_t axis) {
  const std::int64_t spacing = spacing_of(parts);
  if (spacing == 0) return {};
  c10::DimVector sizes(parts[0].sizes());
  c10::DimVector strides(parts[0].strides());
  axis = c10::maybe_wrap_dim(axis, parts[0].dim() + 1);
  sizes.insert(sizes.begin() + axis, std::ssize(parts));
  strides.insert(strides.begin() + axis, spacing);
  return parts[0].as_strided(sizes, strides);
}

at::Tensor concatenated_view(std::span<const at::Tensor> parts, std::int64_t axis) {
  const std::int64_t spacing = spacing_of(parts);
  if (spacing == 0) return {};
  c10::DimVector sizes(parts[0].sizes());
  c10::DimVector strides(parts[0].strides());
  axis = c10::maybe_wrap_dim(axis, parts[0].dim());
  if (sizes[axis] == 1) strides[axis] = spacing;
  if (sizes[axis] * strides[axis] != spacing) return {};
  sizes[axis] *= std::ssize(parts);
  return parts[0].as_strided(sizes, strides);
}

bool replace_with_parts_of_a_new_whole(std::span<at::Tensor> parts) {
  const at::Tensor old = stacked_view(parts, 0);
  if (!old.defined() || !old.is_non_overlapping_and_dense()) return false;
  const at::Tensor whole = new_floats(old.sizes(), old.strides());
  for (std::int64_t index = 0; index < std::ssize(parts); ++index) parts[index] = whole.select(0, index);
  return true;
}

}  // namespace baton
