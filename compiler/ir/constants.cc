#include "compiler/ir/constants.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <cstring>
#include <stdexcept>

#include "runtime/program/torch_types.h"

namespace baton::ir {
namespace {

mlir::Type storage_type(mlir::Builder& builder, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return builder.getF32Type();
    case DType::f64:
      return builder.getF64Type();
    case DType::f16:
      return builder.getF16Type();
    case DType::bf16:
      return builder.getBF16Type();
    case DType::c64:
      return mlir::ComplexType::get(builder.getF32Type());
    case DType::c128:
      return mlir::ComplexType::get(builder.getF64Type());
    default:
      // Booleans too, since MLIR would pack an i1 into bits.
      return builder.getIntegerType(8 * bytes_of(dtype));
  }
}

}  // namespace

ValueType type_like(mlir::MLIRContext* context, const at::Tensor& tensor) {
  const std::optional<DType> dtype = from_torch(tensor.scalar_type());
  if (!dtype || tensor.layout() != c10::kStrided || tensor.is_nested()) {
    throw std::invalid_argument(fmt::format("Baton cannot train with tensors of type {}", tensor.toString()));
  }
  return ValueType::get(context, TensorType::fixed(*dtype, tensor.sizes().vec()));
}

ConstantOp build_constant(mlir::OpBuilder& builder, mlir::Location location, const at::Tensor& tensor) {
  const ValueType type = type_like(builder.getContext(), tensor);
  const at::Tensor dense = tensor.resolve_conj().resolve_neg().contiguous();
  const auto shaped =
      mlir::RankedTensorType::get(dense.sizes().vec(), storage_type(builder, type.getTensor().dtype));
  const auto value = mlir::DenseElementsAttr::getFromRawBuffer(
      shaped, {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  return builder.create<ConstantOp>(location, type, value);
}

at::Tensor contents_of(ConstantOp constant) {
  const TensorType& type = type_of(constant.getResult());
  const auto value = mlir::cast<mlir::DenseElementsAttr>(constant.getValue());
  const at::Tensor stored =
      at::empty(value.isSplat() ? std::vector<std::int64_t>{} : type.sizes(0), to_torch(type.dtype));
  if (stored.nbytes() != value.getRawData().size()) {
    throw std::invalid_argument("a constant's value has another element type than its result");
  }
  if (stored.nbytes() > 0) std::memcpy(stored.data_ptr(), value.getRawData().data(), stored.nbytes());
  return stored.expand(type.sizes(0)).contiguous();
}

}  // namespace baton::ir
