#include "compiler/ir/mixtures.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/structure.h"

namespace baton::ir {

std::vector<Mixture> mixtures_in(mlir::Block& block) {
  std::vector<Mixture> mixtures;
  // The results of each route but its slots, and all values for its routed tokens.
  llvm::DenseMap<mlir::Value, std::size_t> owners;
  for (mlir::Operation& op : block) {
    if (phase_of(&op) != Phase::forward) continue;
    auto call = mlir::dyn_cast<OperatorCall>(op);
    if (mlir::isa<RouteOp>(op)) {
      for (const mlir::Value result : call.getResults().drop_front()) owners[result] = mixtures.size();
      mixtures.push_back({.route = call});
      continue;
    }
    const auto owned =
        llvm::find_if(op.getOperands(), [&](mlir::Value each) { return owners.contains(each); });
    if (owned == op.operand_end()) continue;
    const std::size_t owner = owners.at(*owned);
    if (mlir::isa<CombineOp>(op)) {
      mixtures[owner].combine = call;
      continue;
    }
    is_routing(&op) ? mixtures[owner].dispatches.push_back(call) : mixtures[owner].hosted.push_back(&op);
    for (const mlir::Value result : op.getResults()) owners[result] = owner;
  }
  return mixtures;
}

bool is_routing(mlir::Operation* op) { return mlir::isa<RouteOp, DispatchOp, CombineOp>(op); }

mlir::Value build_dispatch(mlir::OpBuilder& builder, mlir::Location location, mlir::Value tokens,
                           OperatorCall route) {
  const TensorType type{type_of(tokens).dtype,
                        {type_of(route.getResult(1)).shape[0], type_of(tokens).shape.back()}};
  return CallArguments({tokens, route.getResult(0), route.getResult(1), route.getResult(2)}, {})
      .build(builder, location, DispatchOp::kCallee, ValueType::get(builder.getContext(), type))
      .getResult(0);
}

mlir::Value build_combine(mlir::OpBuilder& builder, mlir::Location location, mlir::Value routed,
                          OperatorCall route, bool sums) {
  TensorType type = type_of(route.getResult(0)).as(type_of(routed).dtype);
  if (sums) type.shape.pop_back();
  type.shape.push_back(type_of(routed).shape.back());
  return CallArguments({routed, route.getResult(0), route.getResult(1), route.getResult(2)}, {flag(sums)})
      .build(builder, location, CombineOp::kCallee, ValueType::get(builder.getContext(), type))
      .getResult(0);
}

}  // namespace baton::ir
