#include "passes/gpu/mark_rematerialized.h"

#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/partition/blocks.h"

namespace baton {
namespace {

constexpr int kLongestChain = 12;

bool is_elementwise(mlir::Operation* op) {
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  return call && operators::of(call).formula != nullptr && !operators::of(call).has(operators::kReduces);
}

class Remaker {
 public:
  explicit Remaker(mlir::ModuleOp module) : blocks_(module), rows_(ir::batch_size_of(module)) {
    llvm::DenseSet<mlir::Value> needed;
    for (mlir::Operation& op : blocks_.body()) {
      if (blocks_.floats(&op) || ir::phase_of(&op) == Phase::forward) continue;
      for (const mlir::Value operand : op.getOperands()) {
        if (const mlir::Value value = blocks_.source(operand))
          (is_elementwise(&op) ? needed : at_hand_).insert(value);
      }
    }
    for (mlir::Operation& op : blocks_.body()) {
      if (ir::phase_of(&op) != Phase::forward) continue;
      for (const mlir::Value result : op.getResults()) {
        if (needed.contains(result)) provide(result, kLongestChain);
      }
    }
  }

 private:
  std::int64_t bytes_to_remake(mlir::Value value, int depth) const {
    if (depth == 0 || !is_elementwise(value.getDefiningOp())) return ir::type_of(value).bytes(rows_);
    std::int64_t bytes = 0;
    for (const mlir::Value operand : value.getDefiningOp()->getOperands()) {
      const mlir::Value source = blocks_.source(operand);
      if (source && !at_hand_.contains(source))
        bytes += std::min(ir::type_of(source).bytes(rows_), bytes_to_remake(source, depth - 1));
    }
    return bytes;
  }

  void provide(mlir::Value value, int depth) {
    if (!value || !at_hand_.insert(value).second ||
        bytes_to_remake(value, depth) >= ir::type_of(value).bytes(rows_))
      return;
    value.getDefiningOp()->setAttr(ir::kRematerialized, mlir::UnitAttr::get(value.getContext()));
    for (const mlir::Value operand : value.getDefiningOp()->getOperands())
      provide(blocks_.source(operand), depth - 1);
  }

  Blocks blocks_;
  std::int64_t rows_;
  /// The forward values that the backward pass has, kept or rematerialized.
  llvm::DenseSet<mlir::Value> at_hand_;
};

}  // namespace

void mark_rematerialized(mlir::ModuleOp module) { const Remaker remaker(module); }

}  // namespace baton
