#include "passes/partition/overlap.h"

#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {

void overlap_collectives(mlir::Block& function) {
  if (!function.getParentOp()->getParentOp()->hasAttr(ir::kForGpu)) return;
  // Each product that waits keeps its operands, so only the last few do.
  constexpr std::size_t kMostWaiting = 3;
  std::vector<ir::AccumulateOp> waiting;
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(function))) {
    if (auto sum = mlir::dyn_cast<ir::AccumulateOp>(op);
        sum && sum.getFused() && operators::made_by(sum.getValue(), operators::kMatmul)) {
      waiting.push_back(sum);
      if (waiting.size() > kMostWaiting) waiting.erase(waiting.begin());
    }
    auto collective = mlir::dyn_cast<ir::CollectiveOp>(op);
    if (!collective || collective.getKind() == "part") continue;
    mlir::Operation* next = op->getNextNode();
    for (ir::AccumulateOp sum : std::exchange(waiting, {})) {
      sum.getValue().getDefiningOp()->moveBefore(next);
      sum->moveBefore(next);
    }
  }
}

}  // namespace baton
