#include "passes/positions/writer.h"

namespace baton::positions {

mlir::Value Writer::call(llvm::StringRef callee, std::initializer_list<mlir::Value> tensors,
                         std::initializer_list<Argument> rest, const TensorType& type) {
  return ir::CallArguments(tensors, rest)
      .build(builder, location, callee, ir::ValueType::get(builder.getContext(), type))
      .getResult(0);
}

mlir::Value Writer::expand(mlir::Value value, const Shape& shape) {
  return shape_of(value) == shape
             ? value
             : call("expand", {value}, {ir::sizes(shape)}, {ir::type_of(value).dtype, shape});
}

mlir::Value Writer::permute(mlir::Value value, const std::vector<std::int64_t>& order) {
  if (std::ranges::is_sorted(order)) return value;
  TensorType type{.dtype = ir::type_of(value).dtype};
  for (const std::int64_t axis : order) type.shape.push_back(shape_of(value)[axis]);
  return call("permute", {value}, {ir::sizes(TensorType::fixed({}, order).shape)}, type);
}

mlir::Value Writer::pick(mlir::Value value, std::int64_t axis, mlir::Value indices) {
  TensorType type = ir::type_of(value);
  type.shape[axis] = shape_of(indices)[0];
  return ir::build_call(builder, location, "index_select",
                        {ir::operand(0), ir::integer(axis), ir::operand(1)}, {value, indices},
                        ir::ValueType::get(builder.getContext(), type))
      .getResult(0);
}

mlir::Value Writer::divide(mlir::Value integers, Size divisor) {
  return each("div.Tensor_mode", {integers},
              {ir::integer(divisor), {.kind = Argument::Kind::text, .text = "floor"}}, DType::i64);
}

mlir::Value Writer::count_to(Size end) {
  return call("arange", {}, {ir::integer(end), ir::element_type(DType::i64)}, {DType::i64, {end}});
}

}  // namespace baton::positions
