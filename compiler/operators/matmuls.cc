#include "compiler/operators/matmuls.h"

#include <algorithm>

#include "compiler/ir/arguments.h"
#include "compiler/ir/call_builder.h"

namespace baton::operators {

bool is_linear_layer(ir::OperatorCall call) {
  if (call.family() != "addmm") return call.family() == "mm";
  const auto is_one = [&](const char* name) {
    return llvm::is_contained({ir::integer(1), ir::real(1)}, *call.argument(name));
  };
  return is_one("alpha") && is_one("beta") &&
         ir::shape_of(call.getOperand(0)) == ir::Shape{ir::shape_of(call.getResult(0))[1]};
}

}  // namespace baton::operators

namespace baton::operators::matmuls {
namespace {

double elements(mlir::Value value, std::int64_t samples) {
  return std::max(1.0, static_cast<double>(ir::type_of(value).elements(Extent::usual(samples))));
}

/// A negative axis counts from the end.
double side(mlir::Value value, std::int64_t axis, std::int64_t samples) {
  const std::vector<Size>& shape = ir::type_of(value).shape;
  if (axis < 0) axis += std::ssize(shape);
  return axis >= 0 && axis < std::ssize(shape)
             ? std::max(1.0, static_cast<double>(shape[axis].at(Extent::usual(samples))))
             : 1;
}

Matmuls of_convolution(ir::OperatorCall op, mlir::Value output, double passes, std::int64_t samples) {
  const mlir::Value weight = op.operand("weight");
  const bool transposed = op.argument("transposed")->boolean;
  const auto groups = static_cast<double>(op.argument("groups")->integer.fixed);
  const double channels = side(weight, 0, samples);
  return {.count = passes * groups,
          .m = elements(transposed ? op.operand("input") : output, samples) / channels,
          .n = channels / groups,
          .k = elements(weight, samples) / channels};
}

Matmuls of_attention(ir::OperatorCall op, double passes, std::int64_t samples) {
  const mlir::Value query = op.operand("query");
  const double length = side(query, -2, samples);
  const double width = side(query, -1, samples);
  return {.count = passes * elements(query, samples) / (length * width),
          .m = length,
          .n = side(op.operand("key"), -2, samples) /
               (op.operand("key_places") ? static_cast<double>(samples) : 1),
          .k = width};
}

Matmuls of_recurrence(ir::OperatorCall op, double passes, std::int64_t samples) {
  const mlir::Value weight = op.operand("weight");
  return {.count = passes * side(op.operand("inputs"), 0, samples),
          .m = side(op.operand("inputs"), 1, samples),
          .n = side(weight, 0, samples),
          .k = side(weight, 1, samples)};
}

/// As its chunks of tokens are multiplied with each head's state, `passes` times.
Matmuls of_linear_attention(ir::OperatorCall op, double passes, std::int64_t samples) {
  constexpr double kChunk = 64;
  const mlir::Value value = op.operand("value");
  const double width = side(value, -1, samples);
  return {.count = passes * elements(value, samples) / (width * kChunk),
          .m = kChunk,
          .n = width,
          .k = side(op.operand("key"), -1, samples)};
}

}  // namespace

Matmuls linear_attention(ir::OperatorCall call, std::int64_t samples) {
  return of_linear_attention(call, 5, samples);
}

Matmuls linear_attention_backward(ir::OperatorCall call, std::int64_t samples) {
  return of_linear_attention(call, 20, samples);
}

Matmuls recurrence(ir::OperatorCall call, std::int64_t samples) { return of_recurrence(call, 1, samples); }

Matmuls recurrence_backward(ir::OperatorCall call, std::int64_t samples) {
  return of_recurrence(call, 3, samples);
}

Matmuls experts(ir::OperatorCall call, std::int64_t samples) {
  const double routed = side(call.getOperand(0), 0, samples);
  const double busy = std::min(routed, side(call.operand("loads"), 0, samples));
  return {.count = busy,
          .m = routed / busy,
          .n = side(call.getResult(0), -1, samples),
          .k = side(call.getOperand(0), 1, samples)};
}

Matmuls quantized(ir::OperatorCall call, std::int64_t samples) {
  if (call.operand("loads")) return experts(call, samples);
  return {.count = 1,
          .m = side(call.getOperand(0), 0, samples),
          .n = side(call.getResult(0), 1, samples),
          .k = side(call.getOperand(0), 1, samples)};
}

Matmuls head_loss(ir::OperatorCall call, std::int64_t samples) {
  const mlir::Value weight = call.operand("weight");
  return {.count = 2,
          .m = side(call.operand("hidden"), 0, samples),
          .n = side(weight, 0, samples),
          .k = side(weight, 1, samples)};
}

Matmuls attention(ir::OperatorCall call, std::int64_t samples) { return of_attention(call, 2, samples); }

Matmuls attention_backward(ir::OperatorCall call, std::int64_t samples) {
  return of_attention(call, 5, samples);
}

Matmuls convolution(ir::OperatorCall call, std::int64_t samples) {
  return of_convolution(call, call.getResult(0), 1, samples);
}

Matmuls convolution_backward(ir::OperatorCall call, std::int64_t samples) {
  const std::vector<Argument>& wanted = call.argument("output_mask")->list;
  const auto passes = std::count_if(wanted.begin(), wanted.end() - 1, std::mem_fn(&Argument::boolean));
  return of_convolution(call, call.operand("grad_output"), static_cast<double>(passes), samples);
}

Matmuls matrices(ir::OperatorCall call, std::int64_t samples) {
  const mlir::Value left = call.getOperand(call.getNumOperands() - 2);
  return {.count = side(left, -3, samples),
          .m = side(left, -2, samples),
          .n = side(call.getResult(0), -1, samples),
          .k = side(left, -1, samples)};
}

}  // namespace baton::operators::matmuls
