#include "passes/tensor/around_experts.h"

#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton::tensor {
namespace {

void enter_before(ir::OperatorCall dispatch) {
  if (!dispatch->hasOneUse()) return;
  auto entry = mlir::dyn_cast<ir::CollectiveOp>(*dispatch->user_begin());
  if (!entry || entry.getKind() != "enter") return;
  mlir::OpBuilder builder(dispatch);
  dispatch.setOperand(0, ir::build_collective(builder, entry.getLoc(), "enter", dispatch.getOperand(0)));
  entry.replaceAllUsesWith(dispatch.getResult(0));
}

/// The only user of `term`, if it is one of the linear steps by which the choices become one result for each
/// token.
ir::OperatorCall next_linear_step(mlir::Value term) {
  auto call = term.hasOneUse() ? mlir::dyn_cast<ir::OperatorCall>(*term.user_begin()) : nullptr;
  if (!call || !is_floating(ir::type_of(call.getResult(0)).dtype)) return nullptr;
  const bool has_choices = ir::rank_of(term) == 3 && llvm::is_contained({"mul", "sum"}, call.family());
  const bool narrows =
      operators::has(call, operators::kConverts) && is_half(ir::type_of(call.getResult(0)).dtype);
  return has_choices || narrows ? call : nullptr;
}

void sum_after(ir::OperatorCall combine) {
  ir::CollectiveOp sum = ir::collective_making(combine.getOperand(0), "all_reduce");
  if (!sum || !sum->hasOneUse()) return;
  combine.setOperand(0, sum.getInput());
  mlir::Value term = combine.getResult(0);
  mlir::OpBuilder builder(combine);
  for (ir::OperatorCall step = next_linear_step(term); step; step = next_linear_step(term)) {
    builder.setInsertionPoint(step);
    for (mlir::OpOperand& use : step->getOpOperands()) {
      if (use.get() != term) use.set(ir::build_collective(builder, step.getLoc(), "enter", use.get()));
    }
    term = step.getResult(0);
  }
  builder.setInsertionPointAfterValue(term);
  const mlir::Value whole = ir::build_collective(builder, sum.getLoc(), "all_reduce", term);
  term.replaceAllUsesExcept(whole, whole.getDefiningOp());
}

}  // namespace

void move_collectives_around_experts(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  for (const ir::Mixture& mixture : ir::mixtures_in(step)) {
    std::ranges::for_each(mixture.dispatches, enter_before);
    sum_after(mixture.combine);
  }
  ir::erase_dead_code(step);
}

}  // namespace baton::tensor
