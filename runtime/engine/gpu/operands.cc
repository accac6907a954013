#include "runtime/engine/gpu/operands.h"

#include <ATen/ExpandUtils.h>

namespace baton {

at::Tensor along_rows(const at::Tensor& tensor, at::IntArrayRef domain) {
  const std::int64_t columns = tensor.dim() == 0 ? 1 : tensor.size(-1);
  c10::DimVector sizes(domain);
  sizes.back() = columns;
  if (tensor.sizes().equals(sizes)) return tensor;
  if (tensor.numel() == c10::multiply_integers(sizes)) return tensor.reshape(sizes);
  return (tensor.numel() == columns ? tensor.reshape(-1) : tensor).expand(sizes);
}

bool suits_lanes(const at::Tensor& rows, int lanes) {
  if (rows.size(-1) == 1) return true;
  const auto address = rows.is_meta() ? rows.storage_offset() * rows.element_size()
                                      : reinterpret_cast<std::intptr_t>(rows.const_data_ptr());
  bool suits = rows.stride(-1) == 1 && address % std::min<std::int64_t>(16, lanes * rows.element_size()) == 0;
  for (std::int64_t axis = 0; axis + 1 < rows.dim(); ++axis)
    suits = suits && (rows.size(axis) == 1 || rows.stride(axis) % lanes == 0);
  return suits;
}

at::Tensor empty_like_one_of(std::span<const at::Tensor> models, at::IntArrayRef sizes,
                             const at::TensorOptions& options) {
  for (const at::Tensor& model : models) {
    if (model.sizes() == sizes && !sizes.empty() && model.stride(-1) == 1 &&
        !std::ranges::count(model.strides(), 0)) {
      const std::vector<std::int64_t> strides = at::infer_dense_strides(sizes, model.strides());
      if (strides.back() == 1) return at::empty_strided(sizes, strides, options);
    }
  }
  return at::empty(sizes, options);
}

}  // namespace baton
