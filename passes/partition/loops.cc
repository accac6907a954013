#include "passes/partition/loops.h"

#include <llvm/ADT/MapVector.h>

#include "compiler/ir/structure.h"

namespace baton {
namespace {

void bring_together(const llvm::SetVector<mlir::Operation*>& members) {
  mlir::Operation* first = members.front();
  mlir::Operation* last = members.back();
  llvm::SetVector<mlir::Operation*> later = members;
  const auto span = llvm::make_range(first->getIterator(), last->getIterator());
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(span))) {
    const auto is_later = [&](mlir::Value operand) { return later.contains(operand.getDefiningOp()); };
    if (llvm::any_of(op->getOperands(), is_later)) later.insert(op);
    if (!later.contains(op)) op->moveBefore(first);
  }
  for (mlir::Operation* op : llvm::reverse(later.getArrayRef().drop_front(members.size()))) {
    if (llvm::all_of(op->getUsers(), [&](mlir::Operation* user) { return last->isBeforeInBlock(user); }))
      op->moveAfter(last);
  }
}

}  // namespace

void bring_loops_together(mlir::Block& function) {
  llvm::MapVector<std::int64_t, llvm::SetVector<mlir::Operation*>> loops;
  for (mlir::Operation& op : function) {
    const std::optional<ir::Tile> tile = ir::tile_of(&op);
    if (!tile) continue;
    // A sum over the rows is whole only when the loop has ended.
    const auto is_open_sum = [&](mlir::Value operand) {
      return ir::tile_of(operand.getDefiningOp()) && !llvm::is_contained(ir::shape_of(operand), tile->rows);
    };
    auto sum = mlir::dyn_cast<ir::AccumulateOp>(op);
    if (sum ? !ir::tile_of(sum.getValue().getDefiningOp()) : llvm::any_of(op.getOperands(), is_open_sum)) {
      op.removeAttr(ir::kTile);
    } else {
      loops[tile->loop].insert(&op);
    }
  }
  llvm::for_each(llvm::make_second_range(loops), bring_together);
}

}  // namespace baton
