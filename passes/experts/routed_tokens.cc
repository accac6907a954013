#include "passes/experts/routed_tokens.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

int first_free_variable(mlir::ModuleOp module) {
  int free = static_cast<int>(lengths_of(ir::declared_inputs(module)).size());
  module.walk([&](ir::LiveOp live) { free = std::max(free, static_cast<int>(live.getVariable()) + 1); });
  return free;
}

void resize(mlir::Value value, Size routed) {
  TensorType type = ir::type_of(value);
  type.shape.at(0) = routed;
  value.setType(ir::ValueType::get(value.getContext(), type));
}

}  // namespace

void count_routed_tokens(mlir::ModuleOp module) {
  int variable = first_free_variable(module);
  for (ir::Mixture& mixture : ir::mixtures_in(ir::step_function(module).front())) {
    const Size routed = Size::of({.kind = Factor::Kind::count,
                                  .number = variable++,
                                  .base = product_of(ir::type_of(mixture.route.getResult(0)).shape)});
    resize(mixture.route.getResult(1), routed);
    for (ir::OperatorCall dispatch : mixture.dispatches) resize(dispatch.getResult(0), routed);
    for (mlir::Operation* op : mixture.hosted) {
      for (const mlir::Value result : op->getResults()) resize(result, routed);
      operators::restate_shape(op);
    }
  }
}

Size experts::provisional_routed_tokens(Size choices, mlir::ModuleOp module) {
  const std::int64_t samples = ir::batch_size_of(module);
  // A size of 1 would broadcast.
  return {.fixed = std::max<std::int64_t>(2, choices.at(Extent::usual(samples)) / samples)};
}

}  // namespace baton
