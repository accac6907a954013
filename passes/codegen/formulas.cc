#include "passes/codegen/formulas.h"

#include <algorithm>
#include <set>

#include "compiler/ir/arguments.h"
#include "compiler/operators/table.h"

namespace baton::codegen {
namespace {

using Kind = Argument::Kind;

bool reduces_last_axis_alone(ir::OperatorCall call) {
  const ir::Shape& shape = ir::shape_of(call.getOperand(0));
  const Argument* axes = call.argument("dim");
  if (axes == nullptr || ir::shape_of(call.getResult(0)).size() != shape.size() || shape.empty() ||
      shape.back() == kOne)
    return false;
  const Argument& axis = axes->list.size() == 1 ? axes->list[0] : *axes;
  return axis.kind == Kind::integer &&
         (axis.integer.fixed == -1 || axis.integer.fixed == std::ssize(shape) - 1);
}

bool has_fitting_types(ir::OperatorCall call, Target target) {
  std::set<DType> types;
  for (const mlir::Value value : call.getOperands()) types.insert(ir::type_of(value).dtype);
  // Arithmetic on truth values alone would follow other rules.
  if (std::ranges::none_of(types, is_floating)) return false;
  const DType result = ir::type_of(call.getResult(0)).dtype;
  // LibTorch rounds a number to the half-precision type before it compares with it.
  if (result == DType::boolean && std::ranges::any_of(types, is_half)) return false;
  types.insert(result);
  if (operators::has(call, operators::kConverts) && (types.size() != 2 || types.contains(DType::boolean)))
    return false;
  return std::ranges::all_of(types,
                             [&](DType type) { return type == DType::boolean || takes(target, type); });
}

}  // namespace

bool has_formula(mlir::Operation* op, Target target) {
  static const std::set<llvm::StringRef> overloads = {"",     "Tensor", "Scalar",     "Tensor_Scalar",
                                                      "self", "dim",    "dim_IntList"};
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call || operators::of(call).formula == nullptr ||
      !overloads.contains(call.getCallee().split('.').second) || call.getNumResults() != 1 ||
      op->use_empty() || !has_fitting_types(call, target))
    return false;
  if (std::ranges::any_of(call.arguments(),
                          [](const Argument& argument) { return !argument.integer.is_fixed(); }))
    return false;
  if (const Argument* exponent = call.argument("exponent")) {
    static const std::set<double> exponents = {-2, -1, -0.5, 0.5, 1, 2, 3};
    return exponent->kind != Kind::value &&
           exponents.contains(exponent->kind == Kind::real ? exponent->real
                                                           : static_cast<double>(exponent->integer.fixed));
  }
  return !operators::has(call, operators::kReduces) || reduces_last_axis_alone(call);
}

Term formula_of(mlir::Operation* op, Expression& expression, const std::function<Term(mlir::Value)>& value) {
  auto call = mlir::cast<ir::OperatorCall>(op);
  return operators::of(call).formula({.arguments = call.arguments(),
                                      .expression = expression,
                                      .value = [&](int number) { return value(call.getOperand(number)); }});
}

}  // namespace baton::codegen
