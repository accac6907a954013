#include "passes/samples/expose_sums.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/call_builder.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "compiler/tracer/fragment.h"

namespace baton::samples {
namespace {

mlir::Value build_count(mlir::OpBuilder& builder, mlir::Location location, const Argument& count) {
  return ir::build_full(builder, location, {DType::i64, {}}, count);
}

/// Null unless exactly one of the sizes depends on the samples.
mlir::Value build_product(mlir::OpBuilder& builder, mlir::Location location, const std::vector<Size>& sizes) {
  if (std::ranges::count_if(sizes, &Size::has_samples) != 1) return nullptr;
  return build_count(builder, location, ir::integer(product_of(sizes)));
}

mlir::Value build_label_weight(mlir::OpBuilder& builder, ir::OperatorCall loss) {
  const std::int64_t ignored = loss.argument("ignore_index")->integer.fixed;
  const mlir::ValueRange operands = loss.getOperands().drop_front();
  const auto total = [&](const std::vector<at::Tensor>& tensors, const Extent&) -> std::vector<at::Tensor> {
    const at::Tensor labels = tensors[0].flatten().to(at::kLong);
    const at::Tensor counted = labels != ignored;
    if (tensors.size() == 1) return {counted.sum()};
    return {(tensors[1].index_select(0, labels * counted) * counted).sum()};
  };
  const auto fragment = tracing::Fragment::trace(builder.getContext(), operands.getTypes(), total);
  return fragment ? fragment->insert(builder, loss.getLoc(), operands)[0] : nullptr;
}

/// What a mean divides by. Null for any other call, and for a mean that does not reach over the samples.
mlir::Value build_denominator(mlir::OpBuilder& builder, ir::OperatorCall call) {
  if (call.getNumOperands() == 0 || !ir::type_of(call.getOperand(0)).has_samples()) return nullptr;
  const std::vector<Size>& shape = ir::type_of(call.getOperand(0)).shape;
  if (operators::has(call, operators::kAverages)) {
    std::vector<Size> reduced;
    for (const std::int64_t axis : operators::axes_in(call.argument("dim"), std::ssize(shape)))
      reduced.push_back(shape[axis]);
    return build_product(builder, call.getLoc(), reduced);
  }
  if (call.argument("reduction") == nullptr || *call.argument("reduction") != ir::integer(operators::kMean))
    return nullptr;
  if (operators::has(call, operators::kNllLoss)) return build_label_weight(builder, call);
  if (operators::of(call).axes == operators::axes::class_loss && shape.size() == 2)
    return build_product(builder, call.getLoc(), {shape[0]});
  const bool alike = operators::of(call).axes == operators::axes::elementwise_loss &&
                     ir::type_of(call.getOperand(1)).shape == shape;
  return alike ? build_product(builder, call.getLoc(), shape) : nullptr;
}

/// A batch's sum or count soon passes 65504, the most that fp16 holds.
void upcast_if_half(ir::OperatorCall call) {
  if (ir::type_of(call.getResult(0)).dtype != DType::f16) return;
  mlir::OpBuilder builder(call);
  for (mlir::OpOperand& operand : call->getOpOperands()) {
    if (ir::type_of(operand.get()).dtype == DType::f16)
      operand.set(ir::build_convert(builder, call.getLoc(), operand.get(), DType::f32));
  }
  if (call.argument("dtype") != nullptr) call.set_argument("dtype", ir::element_type(DType::f32));
  builder.setInsertionPointAfter(call);
  for (mlir::Value result : call.getResults()) {
    result.setType(ir::ValueType::get(call.getContext(), ir::type_of(result).as(DType::f32)));
    if (result.use_empty()) continue;
    const mlir::Value narrow = ir::build_convert(builder, call.getLoc(), result, DType::f16);
    result.replaceAllUsesExcept(narrow, narrow.getDefiningOp());
  }
}

/// LibTorch's derivative has the count in a constant, so it would hold for one batch size.
void spell_out_variance(ir::OperatorCall call) {
  const mlir::Value value = call.getOperand(0);
  const DType dtype = ir::type_of(value).dtype;
  const std::vector<std::int64_t> axes = operators::axes_in(call.argument("dim"), ir::rank_of(value));
  ir::Shape kept = ir::shape_of(value);
  std::vector<Size> reduced;
  reduced.reserve(axes.size());
  for (const std::int64_t axis : axes) reduced.push_back(std::exchange(kept[axis], kOne));
  if (!product_of(reduced).has_samples() || (dtype != DType::f32 && dtype != DType::f64)) return;
  ir::CallBuilder writer = ir::CallBuilder::before(call);
  const auto sum = [&](mlir::Value terms) {
    return writer.call("sum.dim_IntList", {terms},
                       {ir::sizes(TensorType::fixed({}, axes).shape), ir::flag(true)}, {dtype, kept});
  };
  const mlir::Value count =
      writer.convert(build_count(writer.builder, writer.location, ir::integer(product_of(reduced))), dtype);
  const mlir::Value mean = writer.each("div.Tensor", {sum(value), count}, {}, dtype);
  const mlir::Value centred = writer.each("sub.Tensor", {value, mean}, {}, dtype);
  const Argument& correction = *call.argument("correction");
  const mlir::Value degrees =
      writer.each("sub.Scalar", {count}, {correction == Argument() ? ir::integer(1) : correction}, dtype);
  mlir::Value result = writer.each("div.Tensor",
                                   {sum(writer.each("mul.Tensor", {centred, centred}, {}, dtype)),
                                    writer.each("relu", {degrees}, {}, dtype)},
                                   {}, dtype);
  if (call.family() == "std") result = writer.standard_deviation(result);
  call.getResult(0).replaceAllUsesWith(writer.reshape(result, ir::shape_of(call.getResult(0))));
}

}  // namespace

void replace_numbers(ir::OperatorCall call, const std::function<mlir::Value(const Argument&)>& replace) {
  if (!operators::has(call, operators::kArithmetic)) return;
  std::vector<Argument> arguments = call.arguments();
  llvm::SmallVector<mlir::Value> operands;
  for (Argument& side : arguments | std::views::take(2)) {
    const mlir::Value value =
        side.kind == Argument::Kind::value ? call.getOperand(side.value) : replace(side);
    if (!value) continue;
    side = ir::operand(int(operands.size()));
    operands.push_back(value);
  }
  if (operands.size() == call.getNumOperands()) return;
  mlir::cast<ir::AtenOp>(*call).setCallee(fmt::format(
      "{}.Tensor{}", call.family().str(), call.argument("rounding_mode") != nullptr ? "_mode" : ""));
  call.setPatternAttr(ir::ArgumentsAttr::get(call.getContext(), std::move(arguments)));
  call->setOperands(operands);
}

void expose_sums(mlir::Block& step) {
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if (call.getCallee() == "var.correction" || call.getCallee() == "std.correction")
      spell_out_variance(call);
    mlir::OpBuilder builder(call);
    const unsigned operands = call.getNumOperands();
    replace_numbers(call, [&](const Argument& number) {
      return ir::depends_on_samples(number) ? build_count(builder, call.getLoc(), number) : nullptr;
    });
    if (call.getNumOperands() > operands) upcast_if_half(call);
    const mlir::Value denominator = build_denominator(builder, call);
    if (!denominator) continue;
    upcast_if_half(call);
    if (operators::has(call, operators::kAverages)) {
      mlir::cast<ir::AtenOp>(*call).setCallee(call.argument("dim") == nullptr ? "sum" : "sum.dim_IntList");
    } else {
      call.set_argument("reduction", ir::integer(operators::kSum));
    }
    builder.setInsertionPointAfter(call);
    const mlir::Value mean =
        ir::build_binary(builder, call.getLoc(), "div.Tensor", call.getResult(0), denominator);
    call.getResult(0).replaceAllUsesExcept(mean, mean.getDefiningOp());
  }
}

}  // namespace baton::samples
