#include "compiler/ir/dependence.h"

#include "compiler/ir/structure.h"

namespace baton::ir {

llvm::DenseSet<mlir::Value> differentiable_values(mlir::ModuleOp module) {
  const mlir::SymbolTable symbols(module);
  llvm::DenseSet<mlir::Value> values;
  for (mlir::Operation& op : step_function(module).front()) {
    if (auto read = mlir::dyn_cast<ReadOp>(op)) {
      if (symbols.lookup<WeightOp>(read.getWeight()).weight_role() == WeightRole::trained)
        values.insert(read);
    }
    auto call = mlir::dyn_cast<OperatorCall>(op);
    if (call ? call.family() == "detach" : !mlir::isa<CollectiveOp>(op)) continue;
    if (llvm::none_of(op.getOperands(), [&](mlir::Value operand) { return values.contains(operand); }))
      continue;
    for (const mlir::Value result : op.getResults()) {
      if (is_tensor(result) && is_floating(type_of(result).dtype)) values.insert(result);
    }
  }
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
