#include "passes/precision/weight_types.h"

#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

/// The operations that lead to `value`, from its view back to a read. Empty unless they are just that.
llvm::SmallVector<mlir::Operation*> views_of_read(mlir::Value value) {
  llvm::SmallVector<mlir::Operation*> chain;
  mlir::Operation* op = value.getDefiningOp();
  for (; ir::is_view(op) && op->getNumOperands() == 1 && op->getNumResults() == 1;
       op = op->getOperand(0).getDefiningOp()) {
    if (ir::type_of(op->getOperand(0)).dtype != ir::type_of(value).dtype) return {};
    chain.push_back(op);
  }
  if (!mlir::isa_and_present<ir::ReadOp>(op)) return {};
  chain.push_back(op);
  return chain;
}

void fold_cast(ir::OperatorCall cast, const mlir::SymbolTable& symbols) {
  const DType narrow = ir::type_of(cast.getResult(0)).dtype;
  const llvm::SmallVector<mlir::Operation*> chain = views_of_read(cast.getOperand(0));
  if (!is_half(narrow) || chain.empty()) return;
  const Weight weight =
      symbols.lookup<ir::WeightOp>(mlir::cast<ir::ReadOp>(chain.back()).getWeight()).declaration();
  if (!weight.is_parameter() || (weight.type.dtype != DType::f32 && !is_half(weight.type.dtype))) return;
  mlir::OpBuilder builder(cast);
  mlir::IRMapping narrowed;
  for (mlir::Operation* op : llvm::reverse(chain)) {
    mlir::Value result = builder.clone(*op, narrowed)->getResult(0);
    result.setType(ir::ValueType::get(cast.getContext(), ir::type_of(result).as(narrow)));
  }
  cast.getResult(0).replaceAllUsesWith(narrowed.lookup(cast.getOperand(0)));
}

}  // namespace

void assign_weight_types(mlir::ModuleOp module, bool masters) {
  const mlir::SymbolTable symbols(module);
  mlir::Block& step = ir::step_function(module).front();
  for (ir::OperatorCall call : step.getOps<ir::OperatorCall>()) {
    if (operators::has(call, operators::kConverts)) fold_cast(call, symbols);
  }
  ir::erase_dead_code(step);

  llvm::StringMap<std::set<DType>> read_as;
  for (ir::ReadOp read : step.getOps<ir::ReadOp>()) read_as[read.getWeight()].insert(ir::type_of(read).dtype);
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    const DType stored = weight.tensor_type().dtype;
    const std::set<DType>& types = read_as[weight.getSymName()];
    if (types.size() == 1 && *types.begin() != stored) weight.setComputed(name_of(*types.begin()));
    if (masters && is_half(stored) && weight.weight_role() == WeightRole::trained)
      weight.setMaster(name_of(DType::f32));
  }
}

}  // namespace baton
