#include "passes/samples/preparation.h"

#include "compiler/ir/structure.h"

namespace baton::samples {

mlir::Value copy_with_sources(mlir::Value value, mlir::func::FuncOp function, mlir::IRMapping& copies) {
  if (!copies.contains(value)) {
    for (const mlir::Value operand : value.getDefiningOp()->getOperands())
      copy_with_sources(operand, function, copies);
    mlir::OpBuilder(function.front().getTerminator()).clone(*value.getDefiningOp(), copies);
  }
  return copies.lookup(value);
}

Preparation::Preparation(mlir::ModuleOp module) : module_(module), step_(ir::step_function(module)) {}

mlir::Value Preparation::whole(mlir::Value value) {
  if (!prepare_) prepare_ = ir::add_function(module_, ir::kPrepareFunction);
  mlir::Value& argument = arguments_[value];
  if (argument) return argument;
  mlir::Operation* end = prepare_.front().getTerminator();
  end->insertOperands(end->getNumOperands(), copy_with_sources(value, prepare_, copies_));
  argument = step_.front().addArgument(value.getType(), value.getLoc());
  ir::update_signature(prepare_);
  ir::update_signature(step_);
  return argument;
}

mlir::Value Preparation::samples_of(mlir::OpBuilder& builder, mlir::Location location, mlir::Value value,
                                    SampleAxis layout) {
  return builder.create<ir::SamplesOfOp>(location, value.getType(), whole(value),
                                         ir::to_attribute(value.getContext(), layout));
}

}  // namespace baton::samples
