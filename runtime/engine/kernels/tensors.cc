#include "runtime/engine/kernels/tensors.h"

#include <ATen/EmptyTensor.h>

#include "runtime/engine/kernels/parallel.h"

namespace baton {

bool is_plain_float(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.numel() > 0 &&
         tensor.layout() == at::kStrided && !tensor.is_neg() && !tensor._is_zerotensor();
}

at::Tensor new_floats(c10::IntArrayRef sizes) { return at::detail::empty_cpu(sizes, at::kFloat); }

at::Tensor new_floats(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  return at::detail::empty_strided_cpu(sizes, strides, at::kFloat);
}

at::Tensor new_image(c10::IntArrayRef sizes, c10::ScalarType type) {
  return at::detail::empty_cpu(sizes, type, false, at::MemoryFormat::ChannelsLast);
}

bool is_image(const at::Tensor& tensor) {
  return tensor.dim() == 4 && tensor.is_contiguous(at::MemoryFormat::ChannelsLast);
}

at::Tensor as_image(const at::Tensor& tensor) {
  if (is_image(tensor)) return tensor;
  if (!tensor.is_contiguous() || !is_plain_float(tensor))
    return tensor.contiguous(at::MemoryFormat::ChannelsLast);
  at::Tensor result = new_image(tensor.sizes());
  const float* from = floats_of(tensor);
  float* to = mutable_floats_of(result);
  const std::int64_t channels = tensor.size(1);
  const std::int64_t pixels = tensor.size(2) * tensor.size(3);
  parallel_for(tensor.size(0), channels * pixels, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t image = begin; image < end; ++image) {
      const std::int64_t start = image * channels * pixels;
      write_transposed({from + start, channels, pixels, pixels}, {to + start, channels});
    }
  });
  return result;
}

bool lie_alike(const at::Tensor& first, const at::Tensor& second) {
  if (first.sizes() != second.sizes()) return false;
  for (std::int64_t axis = 0; axis < first.dim(); ++axis) {
    if (first.size(axis) != 1 && first.stride(axis) != second.stride(axis)) return false;
  }
  return true;
}

bool is_disposable(const at::Tensor& tensor) {
  // Memory that LibTorch did not allocate, such as a mapped file, is not resizable.
  return tensor.use_count() == 1 && tensor.storage().use_count() == 1 && tensor.storage().resizable() &&
         tensor.is_non_overlapping_and_dense();
}

Matrix matrix_of(const at::Tensor& tensor) {
  return {floats_of(tensor), tensor.size(0), tensor.size(1), tensor.stride(0),
          tensor.size(1) == 1 ? 1 : tensor.stride(1)};
}

}  // namespace baton
