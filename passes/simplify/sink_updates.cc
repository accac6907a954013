#include "passes/simplify/sink_updates.h"

#include "compiler/ir/dependence.h"
#include "compiler/ir/structure.h"

namespace baton {

void sink_updates(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  llvm::DenseSet<mlir::Operation*> of_weights;
  for (mlir::Operation& op : step) {
    const auto is_of_weights = [&](mlir::Value operand) {
      return of_weights.contains(operand.getDefiningOp());
    };
    if (mlir::isa<ir::ReadOp, ir::ConstantOp, ir::OperatorCall>(op) &&
        llvm::all_of(op.getOperands(), is_of_weights))
      of_weights.insert(&op);
  }
  llvm::DenseSet<mlir::Operation*> updates;
  for (ir::WriteOp write : step.getOps<ir::WriteOp>()) {
    const mlir::Value value = write.getValue();
    if (!of_weights.contains(value.getDefiningOp())) continue;
    updates.insert_range(ir::sources_of(value));
    for (mlir::Operation* user : value.getUsers()) {
      if (ir::is_view(user)) updates.insert(user);
    }
  }
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(step)))) {
    if (!updates.contains(op)) continue;
    mlir::Operation* first = nullptr;
    for (mlir::Operation* user : op->getUsers()) {
      if (!mlir::isa<ir::WriteOp>(user) && (first == nullptr || user->isBeforeInBlock(first))) first = user;
    }
    if (first == nullptr) continue;
    for (mlir::Operation* user : op->getUsers()) {
      if (user->isBeforeInBlock(first)) user->moveBefore(first);
    }
    op->moveBefore(*llvm::min_element(op->getUsers(), std::mem_fn(&mlir::Operation::isBeforeInBlock)));
  }
}

}  // namespace baton
