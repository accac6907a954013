#include "compiler/ir/build.h"

#include "compiler/ir/arguments.h"

namespace baton::ir {

mlir::Value build_reshape(mlir::OpBuilder& builder, mlir::Location location, mlir::Value value,
                          const std::vector<Size>& shape) {
  if (type_of(value).shape == shape) return value;
  const auto type = ValueType::get(builder.getContext(), TensorType{type_of(value).dtype, shape});
  return build_call(builder, location, "reshape", {operand(0), sizes(shape)}, value, type).getResult(0);
}

mlir::Value build_convert(mlir::OpBuilder& builder, mlir::Location location, mlir::Value value, DType dtype) {
  if (type_of(value).dtype == dtype) return value;
  const auto type = ValueType::get(builder.getContext(), TensorType{dtype, type_of(value).shape});
  return build_call(builder, location, "_to_copy", {operand(0), element_type(dtype)}, value, type)
      .getResult(0);
}

mlir::Value build_full(mlir::OpBuilder& builder, mlir::Location location, const TensorType& type,
                       Argument fill) {
  return build_call(builder, location, "full", {sizes(type.shape), std::move(fill), element_type(type.dtype)},
                    {}, ValueType::get(builder.getContext(), type))
      .getResult(0);
}

CallArguments::CallArguments(std::initializer_list<mlir::Value> tensors,
                             std::initializer_list<Argument> rest) {
  for (const mlir::Value tensor : tensors) {
    list.push_back(tensor ? operand(int(operands.size())) : Argument());
    if (tensor) operands.push_back(tensor);
  }
  list.insert(list.end(), rest);
}

OperatorCall CallArguments::build(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                                  mlir::TypeRange results) const {
  return build_call(builder, location, callee, list, operands, results);
}

mlir::Value build_binary(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                         mlir::Value left, mlir::Value right) {
  return build_call(builder, location, callee, {operand(0), operand(1)}, {left, right}, left.getType())
      .getResult(0);
}

}  // namespace baton::ir
