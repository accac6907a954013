#include "passes/selection/reductions.h"

#include <limits>

#include "compiler/operators/table.h"

namespace baton::selection {
namespace {

/// The element that changes nothing in the call's result. Nothing if there is none.
std::optional<Argument> neutral_element(ir::OperatorCall call) {
  const auto is = [&](std::initializer_list<llvm::StringRef> names) {
    return llvm::is_contained(names, call.family());
  };
  const Argument* order = call.argument("ord");
  if (is({"sum", "nansum", "any", "count_nonzero", "index_add", "scatter_add", "cumsum"}) ||
      operators::of(call).axes == operators::axes::product ||
      (order != nullptr && (order->integer.fixed > 0 || order->real > 0)))
    return ir::integer(0);
  if (is({"prod", "all"})) return ir::integer(1);
  if (call.getNumResults() > 1 && !call.getResult(1).use_empty()) return std::nullopt;
  const DType dtype = ir::type_of(call.getOperand(0)).dtype;
  const auto extreme = [&](int sign) -> std::optional<Argument> {
    if (is_floating(dtype)) return ir::real(sign * std::numeric_limits<double>::infinity());
    return dtype == DType::i64 ? std::optional(ir::integer(sign * std::int64_t{INT32_MAX} * 256))
                               : std::nullopt;
  };
  if (is({"max", "amax", "logsumexp", "_softmax", "_log_softmax"})) return extreme(-1);
  return is({"min", "amin"}) ? extreme(1) : std::nullopt;
}

class Reduction {
 public:
  Reduction(ir::OperatorCall call, const std::vector<Axis>& mixed, Size count, SelectedAxes& axes)
      : call_(call), writer_(ir::CallBuilder::before(call)), mixed_(mixed), count_(count), axes_(axes) {}

  mlir::Value mean() {
    return divided_by(sum(call_.getOperand(0), /*keeps_axes=*/false), axes_.count(writer_, count_));
  }

  mlir::Value variance() {
    const mlir::Value value = call_.getOperand(0);
    const DType dtype = ir::type_of(value).dtype;
    const mlir::Value count = writer_.convert(axes_.count(writer_, count_), DType::f64);
    const mlir::Value centred =
        writer_.each("sub.Tensor", {value, divided_by(sum(value, true), count)}, {}, dtype);
    const Argument& correction = *call_.argument("correction");
    const mlir::Value degrees =
        writer_.each("sub.Scalar", {count},
                     {correction.kind == Argument::Kind::none ? ir::integer(1) : correction}, DType::f64);
    const mlir::Value result =
        divided_by(sum(writer_.each("mul.Tensor", {centred, centred}, {}, dtype), false),
                   writer_.each("relu", {degrees}, {}, DType::f64));
    return call_.family() == "std" ? writer_.standard_deviation(result) : result;
  }

  mlir::Value elementwise_loss() {
    auto each = mlir::cast<ir::OperatorCall>(writer_.builder.clone(*call_));
    each.set_argument("reduction", ir::integer(operators::kNoReduction));
    each.getResult(0).setType(ir::ValueType::get(
        call_.getContext(), ir::type_of(call_.getOperand(0)).as(ir::type_of(call_.getResult(0)).dtype)));
    const mlir::Value all = sum(each.getResult(0), false);
    const bool averages = *call_.argument("reduction") == ir::integer(operators::kMean);
    return averages ? divided_by(all, axes_.count(writer_, count_)) : all;
  }

 private:
  mlir::Value sum(mlir::Value value, bool keeps_axes) {
    TensorType type = ir::type_of(value).as(ir::type_of(call_.getResult(0)).dtype);
    const std::vector<std::int64_t> reduced = operators::axes_in(call_.argument("dim"), ir::rank_of(value));
    for (const std::int64_t axis : reduced) type.shape[axis] = kOne;
    const mlir::Value terms =
        writer_.convert(axes_.masked(writer_, value, mixed_, ir::integer(0)), type.dtype);
    if (!keeps_axes && ir::rank_of(call_.getResult(0)) == 0)
      return writer_.call("sum", {terms}, {}, {type.dtype, {}});
    const mlir::Value sums = writer_.call(
        "sum.dim_IntList", {terms}, {ir::sizes(TensorType::fixed({}, reduced).shape), ir::flag(true)}, type);
    return keeps_axes ? sums : writer_.reshape(sums, ir::shape_of(call_.getResult(0)));
  }

  mlir::Value divided_by(mlir::Value sums, mlir::Value count) {
    return writer_.each(
        "div.Tensor",
        {sums,
         writer_.convert(count, is_half(ir::type_of(sums).dtype) ? DType::f32 : ir::type_of(sums).dtype)},
        {}, ir::type_of(sums).dtype);
  }

  ir::OperatorCall call_;
  ir::CallBuilder writer_;
  const std::vector<Axis>& mixed_;
  Size count_;
  SelectedAxes& axes_;
};

}  // namespace

bool leave_out_others(ir::OperatorCall call, const std::vector<std::vector<Axis>>& mixed, Size count,
                      SelectedAxes& axes) {
  Reduction reduction(call, mixed[0], count, axes);
  mlir::Value anew;
  if (operators::has(call, operators::kAverages)) anew = reduction.mean();
  if (call.getCallee() == "var.correction" || call.getCallee() == "std.correction")
    anew = reduction.variance();
  if (operators::of(call).axes == operators::axes::elementwise_loss) anew = reduction.elementwise_loss();
  if (anew) {
    axes.copy(call.getResult(0), anew);
    call.getResult(0).replaceAllUsesWith(anew);
    return true;
  }
  const std::optional<Argument> neutral = neutral_element(call);
  if (!neutral) return false;
  ir::CallBuilder writer = ir::CallBuilder::before(call);
  for (const auto& [use, own] : llvm::zip(call->getOpOperands(), mixed))
    use.set(axes.masked(writer, use.get(), own, *neutral));
  return true;
}

}  // namespace baton::selection
