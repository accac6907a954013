#include "compiler/ir/call_builder.h"

namespace baton::ir {

mlir::Value CallBuilder::call(llvm::StringRef callee, std::initializer_list<mlir::Value> tensors,
                              std::initializer_list<Argument> rest, const TensorType& type) {
  return CallArguments(tensors, rest)
      .build(builder, location, callee, ValueType::get(builder.getContext(), type))
      .getResult(0);
}

mlir::Value CallBuilder::expand(mlir::Value value, const Shape& shape) {
  return shape_of(value) == shape ? value
                                  : call("expand", {value}, {sizes(shape)}, {type_of(value).dtype, shape});
}

mlir::Value CallBuilder::permute(mlir::Value value, const std::vector<std::int64_t>& order) {
  if (std::ranges::is_sorted(order)) return value;
  TensorType type{.dtype = type_of(value).dtype};
  for (const std::int64_t axis : order) type.shape.push_back(shape_of(value)[axis]);
  return call("permute", {value}, {sizes(TensorType::fixed({}, order).shape)}, type);
}

mlir::Value CallBuilder::pick(mlir::Value value, std::int64_t axis, mlir::Value indices) {
  TensorType type = type_of(value);
  type.shape[axis] = shape_of(indices)[0];
  return build_call(builder, location, "index_select", {operand(0), integer(axis), operand(1)},
                    {value, indices}, ValueType::get(builder.getContext(), type))
      .getResult(0);
}

mlir::Value CallBuilder::divide(mlir::Value integers, Size divisor) {
  return each("div.Tensor_mode", {integers},
              {integer(divisor), {.kind = Argument::Kind::text, .text = "floor"}}, DType::i64);
}

mlir::Value CallBuilder::count_to(Size end) {
  return call("arange", {}, {integer(end), element_type(DType::i64)}, {DType::i64, {end}});
}

mlir::Value CallBuilder::standard_deviation(mlir::Value variance) {
  const DType dtype = type_of(variance).dtype;
  const mlir::Value is_zero = each("eq.Scalar", {variance}, {integer(0)}, DType::boolean);
  return each("sqrt", {each("masked_fill.Scalar", {variance, is_zero}, {integer(0)}, dtype)}, {}, dtype);
}

}  // namespace baton::ir
