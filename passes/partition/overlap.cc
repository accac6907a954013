#include "passes/partition/overlap.h"

#include "compiler/ir/structure.h"
#include "passes/partition/blocks.h"

namespace baton {
namespace {

/// From a product through its views to `sum`. Empty if something else makes the gradient, or needs it.
std::vector<mlir::Operation*> way_to(ir::AccumulateOp sum) {
  std::vector<mlir::Operation*> way = {sum};
  for (mlir::Operation* op = sum->getOperand(0).getDefiningOp(); op != nullptr && op->hasOneUse();
       op = op->getOperand(0).getDefiningOp()) {
    way.insert(way.begin(), op);
    if (ir::made_by(op->getResult(0), "mm")) return way;
    if (!is_alias(op)) break;
  }
  return {};
}

}  // namespace

void overlap_collectives(mlir::Block& function) {
  if (!function.getParentOp()->getParentOp()->hasAttr(ir::kForGpu)) return;
  // Each product that waits keeps its operands, so only the last few do.
  constexpr std::size_t kMostWaiting = 3;
  std::vector<std::vector<mlir::Operation*>> waiting;
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(function))) {
    if (auto sum = mlir::dyn_cast<ir::AccumulateOp>(op)) {
      if (std::vector<mlir::Operation*> way = way_to(sum); !way.empty()) waiting.push_back(std::move(way));
      if (waiting.size() > kMostWaiting) waiting.erase(waiting.begin());
    }
    auto collective = mlir::dyn_cast<ir::CollectiveOp>(op);
    if (!collective || collective.getKind() == "part") continue;
    mlir::Operation* next = op->getNextNode();
    for (const std::vector<mlir::Operation*>& way : std::exchange(waiting, {})) {
      for (mlir::Operation* moved : way) moved->moveBefore(next);
    }
  }
}

}  // namespace baton
