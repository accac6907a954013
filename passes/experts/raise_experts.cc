#include "passes/experts/raise_experts.h"

#include <fmt/format.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "passes/experts/count_choices.h"
#include "passes/experts/sorted_layer.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

ir::OperatorCall only_use_made_by(mlir::Value value, llvm::StringRef family) {
  return value.hasOneUse() ? ir::made_by(value, family) : nullptr;
}

/// A cast for the experts' matmul goes before the dispatch, which then sends less.
void cast_before_dispatch(ir::OperatorCall dispatch, ir::OperatorCall route) {
  if (!dispatch->hasOneUse()) return;
  const mlir::Value cast = dispatch->user_begin()->getResult(0);
  if (!ir::made_by(cast, "_to_copy") || !is_half(ir::type_of(cast).dtype)) return;
  mlir::OpBuilder builder(dispatch);
  const mlir::Value narrow =
      ir::build_convert(builder, cast.getLoc(), dispatch.getOperand(0), ir::type_of(cast).dtype);
  mlir::Value(cast).replaceAllUsesWith(ir::build_dispatch(builder, dispatch.getLoc(), narrow, route));
}

/// The router's weights stay with the tokens, and multiply what comes back. That saves a message.
void weigh_after_combine(ir::OperatorCall combine, ir::OperatorCall route) {
  ir::OperatorCall product = only_use_made_by(combine.getOperand(0), "mul");
  if (!product || product.getNumOperands() != 2) return;
  for (const unsigned side : {0, 1}) {
    mlir::Value weights = product.getOperand(side);
    const mlir::Value routed = product.getOperand(1 - side);
    if (ir::rank_of(weights) != 2 || ir::type_of(routed).shape != ir::type_of(product.getResult(0)).shape)
      continue;
    while (ir::made_by(weights, "reshape")) weights = weights.getDefiningOp()->getOperand(0);
    if (!weights.getDefiningOp<ir::DispatchOp>() || ir::rank_of(weights.getDefiningOp()->getOperand(0)) != 3)
      continue;
    mlir::OpBuilder builder(combine);
    const mlir::Value returned = ir::build_combine(builder, combine.getLoc(), routed, route, /*sums=*/false);
    combine->replaceAllUsesWith(
        ir::CallArguments({returned, weights.getDefiningOp()->getOperand(0)}, {})
            .build(builder, product.getLoc(), "mul.Tensor", combine.getResultTypes()));
    return;
  }
}

}  // namespace

void raise_experts(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  const auto calls = llvm::to_vector(step.getOps<ir::OperatorCall>());
  if (llvm::none_of(calls, experts::is_grouped_mm)) return;
  for (ir::OperatorCall call : calls) {
    if (call.family() == "sort") experts::raise_sorted_layer(call);
  }
  ir::erase_dead_code(step);
  std::set<std::int64_t> expert_counts;
  for (ir::Mixture& mixture : ir::mixtures_in(step)) {
    for (const ir::OperatorCall dispatch : mixture.dispatches) cast_before_dispatch(dispatch, mixture.route);
    weigh_after_combine(mixture.combine, mixture.route);
    expert_counts.insert(mixture.experts());
  }
  experts::count_choices_by_token(step, expert_counts);
  ir::erase_dead_code(step);
  for (ir::GroupedMmOp call : step.getOps<ir::GroupedMmOp>()) {
    throw UserError(fmt::format("cannot follow how tokens reach the experts in {}, and come back",
                                ir::describe(ir::place_of(call.getLoc()))),
                    ir::kHowToRoute);
  }
}

}  // namespace baton
