#include "compiler/ir/dependence.h"

#include <llvm/ADT/StringSet.h>

#include "compiler/ir/structure.h"

namespace baton::ir {

llvm::DenseSet<mlir::Value> differentiable_values(mlir::ModuleOp module) {
  const mlir::SymbolTable symbols(module);
  llvm::DenseSet<mlir::Value> values;
  llvm::StringSet<> gathered;
  const auto visit = [&](mlir::Operation* op) {
    if (auto read = mlir::dyn_cast<ReadOp>(op)) {
      if (symbols.lookup<WeightOp>(read.getWeight()).weight_role() == WeightRole::trained)
        values.insert(read);
    }
    if (auto gather = mlir::dyn_cast<GatherOp>(op); gather && values.contains(gather.getPart()))
      gathered.insert(gather.getLabel());
    if (auto whole = mlir::dyn_cast<GatheredOp>(op); whole && gathered.contains(whole.getLabel()))
      values.insert(whole);
    auto call = mlir::dyn_cast<OperatorCall>(op);
    if (call ? call.family() == "detach" : !mlir::isa<CollectiveOp>(op)) return;
    if (llvm::none_of(op->getOperands(), [&](mlir::Value operand) { return values.contains(operand); }))
      return;
    for (const mlir::Value result : op->getResults()) {
      if (is_tensor(result) && is_floating(type_of(result).dtype)) values.insert(result);
    }
  };
  step_function(module).walk(visit);
  if (mlir::func::FuncOp whole = whole_function(module)) whole.walk(visit);
  return values;
}

llvm::DenseSet<mlir::Operation*> sources_of(mlir::Value value) {
  llvm::DenseSet<mlir::Operation*> sources;
  llvm::SmallVector<mlir::Value> open = {value};
  while (!open.empty()) {
    mlir::Operation* op = open.pop_back_val().getDefiningOp();
    if (op != nullptr && sources.insert(op).second) llvm::append_range(open, op->getOperands());
  }
  return sources;
}

}  // namespace baton::ir
