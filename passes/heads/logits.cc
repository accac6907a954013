#include "passes/heads/logits.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton::heads {

bool is_large(mlir::Value logits, std::int64_t least) {
  const TensorType& type = ir::type_of(logits);
  const auto module = logits.getParentRegion()->getParentOfType<mlir::ModuleOp>();
  return std::max(4 * type.elements(1), type.elements(ir::batch_size_of(module))) *
             ir::tensor_parallel_of(module) >=
         4 * least;
}

bool moves_rows(ir::OperatorCall call) {
  if (!llvm::is_contained({"reshape", "slice", "select", "index_select"}, call.family())) return false;
  const ir::Shape& from = ir::shape_of(call.getOperand(0));
  const ir::Shape& to = ir::shape_of(call.getResult(0));
  if (from.size() < 2 || to.size() < 2 || from.back() != to.back()) return false;
  return call.family() == "reshape" || !works_along_rows(call);
}

mlir::Value move_rows(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value rows) {
  TensorType type{ir::type_of(rows).dtype, ir::shape_of(call.getResult(0))};
  type.shape.back() = ir::shape_of(rows).back();
  mlir::Operation* copy = builder.clone(*call);
  copy->removeAttr(ir::kPredicted);
  copy->setOperand(0, rows);
  copy->getResult(0).setType(ir::ValueType::get(call.getContext(), type));
  operators::restate_shape(copy);
  return copy->getResult(0);
}

bool works_along_rows(ir::OperatorCall call) {
  if (call.argument("dim") == nullptr || call.getNumOperands() == 0) return false;
  const std::int64_t rank = ir::rank_of(call.getOperand(0));
  return rank >= 2 && operators::axes_in(call.argument("dim"), rank) == std::vector{rank - 1};
}

}  // namespace baton::heads
