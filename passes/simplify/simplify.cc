#include "passes/simplify/simplify.h"

#include <mlir/IR/OperationSupport.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/simplify/fold.h"

namespace baton {
namespace {

bool is_number(const Argument* argument, std::int64_t number) {
  return argument != nullptr && (*argument == ir::integer(number) || *argument == ir::real(double(number)));
}

/// The value that the call only passes on, if there is one. May make the call skip its operand's maker.
mlir::Value passed_on(ir::AtenOp call) {
  if (call.getNumOperands() != 1 || call.getNumResults() != 1) return nullptr;
  const llvm::StringRef family = call.family();
  ir::AtenOp previous = ir::made_by(call.getOperand(0), family);
  if (previous && (family == "t" || family == "transpose") && previous.getPattern() == call.getPattern()) {
    return previous.getOperand(0);
  }
  if (previous && family == "reshape") call.setOperand(0, previous.getOperand(0));
  if (call.getOperand(0).getType() != call.getResult(0).getType()) return nullptr;
  const bool by_one =
      (family == "mul" || call.getCallee() == "div.Tensor" || call.getCallee() == "div.Scalar") &&
      is_number(call.argument("other"), 1);
  return by_one || llvm::is_contained({"reshape", "expand", "slice"}, family) ? call.getOperand(0) : nullptr;
}

/// A sum of which each rank keeps only its part need not reach them all.
void fuse_into_reduce_scatter(ir::CollectiveOp part) {
  ir::CollectiveOp sum = ir::collective_making(part.getInput(), "all_reduce");
  if (part.getKind() != "part" || !sum || !sum->hasOneUse()) return;
  part.setKind("reduce_scatter");
  part.setOperand(sum.getInput());
}

/// Operations that differ in nothing but their locations.
struct SameOperation : llvm::DenseMapInfo<mlir::Operation*> {
  using Equivalence = mlir::OperationEquivalence;

  static unsigned getHashValue(const mlir::Operation* op) {
    return Equivalence::computeHash(const_cast<mlir::Operation*>(op), Equivalence::directHashValue,
                                    Equivalence::ignoreHashValue, Equivalence::IgnoreLocations);
  }

  static bool isEqual(const mlir::Operation* left, const mlir::Operation* right) {
    if (left == right) return true;
    for (const mlir::Operation* op : {left, right}) {
      if (op == getEmptyKey() || op == getTombstoneKey()) return false;
    }
    return Equivalence::isEquivalentTo(const_cast<mlir::Operation*>(left),
                                       const_cast<mlir::Operation*>(right), Equivalence::IgnoreLocations);
  }
};

void simplify_block(mlir::Block& block) {
  llvm::DenseSet<mlir::Operation*, SameOperation> seen;
  for (mlir::Operation& each : llvm::make_early_inc_range(block.without_terminator())) {
    mlir::Operation* op = &each;
    if (!mlir::isMemoryEffectFree(op)) continue;
    if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op)) fuse_into_reduce_scatter(collective);
    if (auto call = mlir::dyn_cast<ir::AtenOp>(op)) {
      if (const mlir::Value value = passed_on(call)) {
        call.getResult(0).replaceAllUsesWith(value);
        continue;
      }
      if (!call->hasAttr(ir::kBlock)) op = fold(call);
    }
    const auto [first, is_new] = seen.insert(op);
    if (!is_new) op->replaceAllUsesWith(*first);
  }
  ir::erase_dead_code(block);
}

}  // namespace

void simplify(mlir::ModuleOp module) {
  for (auto function : module.getOps<mlir::func::FuncOp>()) simplify_block(function.front());
}

}  // namespace baton
