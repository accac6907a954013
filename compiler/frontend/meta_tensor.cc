#include "compiler/frontend/meta_tensor.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/strides.h>

namespace baton {

using at::Tensor;

Tensor meta_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype) {
  c10::Storage storage(c10::Storage::use_byte_size_t(),
                       at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype)),
                       c10::DataPtr(nullptr, at::kCPU));
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  move_to_meta(tensor);
  return tensor;
}

Tensor meta_tensor(at::IntArrayRef sizes, c10::ScalarType dtype) {
  return meta_tensor(sizes, c10::contiguous_strides(sizes), dtype);
}

void move_to_meta(const Tensor& tensor) {
  tensor.storage().unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
      "it needs the contents of a tensor that depends on the data or the weights");
}

}  // namespace baton
