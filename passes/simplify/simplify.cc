#include "passes/simplify/simplify.h"

#include <mlir/IR/Dominance.h>
#include <mlir/Transforms/CSE.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/simplify/fold.h"

namespace baton {
namespace {

mlir::LogicalResult replace(mlir::Operation* op, mlir::Value value, mlir::PatternRewriter& rewriter) {
  if (value) rewriter.replaceOp(op, value);
  return mlir::success(value != nullptr);
}

mlir::LogicalResult cancel_transposes(ir::AtenOp op, mlir::PatternRewriter& rewriter) {
  ir::OperatorCall call = op;
  if (operators::of(call).axes != operators::axes::permutation || call.argument("dims") != nullptr)
    return mlir::failure();
  ir::OperatorCall previous = ir::made_by(call.getOperand(0), call.family());
  return replace(op,
                 previous && previous.getPattern() == call.getPattern() ? previous.getOperand(0) : nullptr,
                 rewriter);
}

mlir::LogicalResult merge_reshapes(ir::AtenOp op, mlir::PatternRewriter& rewriter) {
  if (!operators::has(op, operators::kReshapes)) return mlir::failure();
  ir::OperatorCall previous = operators::made_by(op.getOperand(0), operators::kReshapes);
  if (previous) rewriter.modifyOpInPlace(op, [&] { op.setOperand(0, previous.getOperand(0)); });
  return mlir::success(previous != nullptr);
}

mlir::LogicalResult remove_identity(ir::AtenOp op, mlir::PatternRewriter& rewriter) {
  ir::OperatorCall call = op;
  if (call.getNumOperands() != 1 || call.getNumResults() != 1 ||
      call.getOperand(0).getType() != call.getResult(0).getType())
    return mlir::failure();
  const bool by_one = operators::has(op, operators::kScales) && call.argument("rounding_mode") == nullptr &&
                      llvm::is_contained({ir::integer(1), ir::real(1)}, *call.argument("other"));
  const bool keeps_all =
      operators::has(op, operators::kReshapes | operators::kBroadcasts | operators::kSlices);
  return replace(op, by_one || keeps_all ? call.getOperand(0) : nullptr, rewriter);
}

mlir::LogicalResult fold_constant(ir::AtenOp op, mlir::PatternRewriter& rewriter) {
  // A constant would lose the operation's place in the backward pass.
  return replace(op, op->hasAttr(ir::kBlock) ? nullptr : fold(rewriter, op), rewriter);
}

/// A sum of which each rank keeps only its part need not reach them all.
mlir::LogicalResult form_reduce_scatter(ir::CollectiveOp part, mlir::PatternRewriter& rewriter) {
  ir::CollectiveOp sum = ir::collective_making(part.getInput(), "all_reduce");
  if (part.getKind() != "part" || !sum || !sum->hasOneUse() || ir::is_over_context(part) ||
      ir::is_over_context(sum))
    return mlir::failure();
  rewriter.modifyOpInPlace(part, [&] {
    part.setKind("reduce_scatter");
    part.setOperand(sum.getInput());
  });
  return mlir::success();
}

}  // namespace

void simplify(mlir::ModuleOp module) {
  mlir::RewritePatternSet list(module.getContext());
  list.add(cancel_transposes)
      .add(merge_reshapes)
      .add(remove_identity)
      .add(fold_constant)
      .add(form_reduce_scatter);
  const mlir::FrozenRewritePatternSet patterns(std::move(list));
  const auto config = mlir::GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
      mlir::GreedySimplifyRegionLevel::Disabled);
  mlir::IRRewriter rewriter(module.getContext());
  mlir::DominanceInfo dominance;
  for (const mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    mlir::eliminateCommonSubExpressions(rewriter, dominance, function);
    // What it leaves at its limit of rounds is still right.
    (void)mlir::applyPatternsGreedily(function, patterns, config);
    mlir::eliminateCommonSubExpressions(rewriter, dominance, function);
  }
}

}  // namespace baton
