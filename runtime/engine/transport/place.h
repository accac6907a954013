#pragma once

#include <ATen/ops/from_blob.h>

namespace baton {

/// The memory of a contiguous tensor, which the result does not keep alive.
inline at::Tensor place_of(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return tensor;
  return at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.options());
}

}  // namespace baton
