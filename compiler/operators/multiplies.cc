#include "compiler/operators/multiplies.h"

#include <algorithm>

namespace baton::operators::multiplies {
namespace {

double elements(mlir::Value value, std::int64_t rows) {
  return std::max(1.0, static_cast<double>(ir::type_of(value).elements(Extent::usual(rows))));
}

/// A negative axis counts from the end.
double side(mlir::Value value, std::int64_t axis, std::int64_t rows) {
  const std::vector<Size>& shape = ir::type_of(value).shape;
  if (axis < 0) axis += std::ssize(shape);
  return axis >= 0 && axis < std::ssize(shape)
             ? std::max(1.0, static_cast<double>(shape[axis].at(Extent::usual(rows))))
             : 1;
}

Multiplies of_convolution(ir::OperatorCall op, mlir::Value output, double passes, std::int64_t rows) {
  const mlir::Value weight = op.operand("weight");
  const bool transposed = op.argument("transposed")->boolean;
  const auto groups = static_cast<double>(op.argument("groups")->integer.fixed);
  const double channels = side(weight, 0, rows);
  return {.count = passes * groups,
          .m = elements(transposed ? op.operand("input") : output, rows) / channels,
          .n = channels / groups,
          .k = elements(weight, rows) / channels};
}

Multiplies of_attention(ir::OperatorCall op, double passes, std::int64_t rows) {
  const mlir::Value query = op.operand("query");
  const double length = side(query, -2, rows);
  const double width = side(query, -1, rows);
  return {.count = passes * elements(query, rows) / (length * width),
          .m = length,
          .n = side(op.operand("key"), -2, rows) / (op.operand("key_places") ? static_cast<double>(rows) : 1),
          .k = width};
}

Multiplies of_recurrence(ir::OperatorCall op, double passes, std::int64_t rows) {
  const mlir::Value weight = op.operand("weight");
  return {.count = passes * side(op.operand("inputs"), 0, rows),
          .m = side(op.operand("inputs"), 1, rows),
          .n = side(weight, 0, rows),
          .k = side(weight, 1, rows)};
}

}  // namespace

Multiplies recurrence(ir::OperatorCall call, std::int64_t rows) { return of_recurrence(call, 1, rows); }

Multiplies recurrence_backward(ir::OperatorCall call, std::int64_t rows) { return of_recurrence(call, 3, rows); }

Multiplies experts(ir::OperatorCall call, std::int64_t rows) {
  const double guests = side(call.getOperand(0), 0, rows);
  const double busy = std::min(guests, side(call.operand("loads"), 0, rows));
  return {.count = busy,
          .m = guests / busy,
          .n = side(call.getResult(0), -1, rows),
          .k = side(call.getOperand(0), 1, rows)};
}

Multiplies head_loss(ir::OperatorCall call, std::int64_t rows) {
  const mlir::Value weight = call.operand("weight");
  return {.count = 2,
          .m = side(call.operand("hidden"), 0, rows),
          .n = side(weight, 0, rows),
          .k = side(weight, 1, rows)};
}

Multiplies attention(ir::OperatorCall call, std::int64_t rows) { return of_attention(call, 2, rows); }

Multiplies attention_backward(ir::OperatorCall call, std::int64_t rows) { return of_attention(call, 5, rows); }

Multiplies convolution(ir::OperatorCall call, std::int64_t rows) {
  return of_convolution(call, call.getResult(0), 1, rows);
}

Multiplies convolution_backward(ir::OperatorCall call, std::int64_t rows) {
  const std::vector<Argument>& wanted = call.argument("output_mask")->list;
  const auto passes = std::count_if(wanted.begin(), wanted.end() - 1, std::mem_fn(&Argument::boolean));
  return of_convolution(call, call.operand("grad_output"), static_cast<double>(passes), rows);
}

Multiplies matrices(ir::OperatorCall call, std::int64_t rows) {
  const mlir::Value left = call.getOperand(call.getNumOperands() - 2);
  return {.count = side(left, -3, rows),
          .m = side(left, -2, rows),
          .n = side(call.getResult(0), -1, rows),
          .k = side(left, -1, rows)};
}

}  // namespace baton::operators::multiplies
