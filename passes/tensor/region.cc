#include "passes/tensor/region.h"

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton::tensor {
namespace {

class TensorPolicy final : public sharding::Policy {
 public:
  TensorPolicy(Reach reach, const Origins& origins) : reach_(reach), origins_(origins) {}

  Source source_of(mlir::Value value) const override {
    if (!origins_.has_parameters(value)) return Source::free;
    if (reach_ == Reach::sequence && ir::collective_making(value, "all_reduce")) return Source::direct;
    if (reach_ != Reach::region && origins_.is_weight(value) != (reach_ == Reach::weight))
      return Source::sliced;
    return value.getDefiningOp<ir::ReadOp>() ? Source::direct : Source::computed;
  }

  bool follows(mlir::OpOperand& use) const override {
    // A buffer is small, a prediction is no part of training, and a region gathers its inputs anyway.
    return !mlir::isa<ir::WriteOp, ir::PredictOp, ir::CollectiveOp>(use.getOwner()) &&
           (reach_ != Reach::weight || origins_.is_weight(use.get()));
  }

  std::optional<Flow> flow_through(ir::OperatorCall call, mlir::Value value,
                                   const Placement& placement) const override {
    const std::optional<Flow> flow = tensor::follow(call, value, placement);
    if (!flow || origins_.is_local(call.getResult(0))) return std::nullopt;
    const bool matmuls = operators::of(call).matmuls != nullptr;
    const bool has_weight = matmuls && llvm::any_of(call.getOperands(), [&](mlir::Value each) {
                              return origins_.is_weight(each);
                            });
    const Exchange exchange = exchange_after(call, *flow);
    // Either would send far more than a gather does: a weight's gradient, or all of attention's scores.
    const bool is_costly = reach_ == Reach::sequence ? has_weight || exchange != Exchange::none
                                                     : matmuls && exchange == Exchange::sum && !has_weight;
    return is_costly ? std::nullopt : flow;
  }

  bool passes_obstacles() const override { return reach_ == Reach::sequence; }

 private:
  Reach reach_;
  const Origins& origins_;
};

}  // namespace

Origins::Origins(mlir::ModuleOp module) {
  const mlir::SymbolTable symbols(module);
  mlir::Block& step = ir::step_function(module).front();
  of_data_.insert_range(step.getArguments());
  for (mlir::Operation& op : step) {
    auto read = mlir::dyn_cast<ir::ReadOp>(op);
    if (read && symbols.lookup<ir::WeightOp>(read.getWeight()).declaration().is_parameter())
      of_parameters_.insert(read);
    if (mlir::isa<ir::InputOp>(op)) of_data_.insert(op.getResult(0));
    for (llvm::DenseSet<mlir::Value>* values : {&of_parameters_, &of_data_, &local_}) {
      if (llvm::any_of(op.getOperands(), [&](mlir::Value operand) { return values->contains(operand); }))
        values->insert_range(op.getResults());
    }
    if (mlir::isa<ir::OwnIndicesOp>(op) ||
        (read && symbols.lookup<ir::WeightOp>(read.getWeight()).getSplit()))
      local_.insert(op.getResult(0));
    if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op)) {
      local_.insert(collective);
      if (collective.getKind() == "all_reduce" || collective.getKind() == "all_gather")
        local_.erase(collective);
    }
  }
}

Region grow(mlir::Value seed, const Split& split, Reach reach, const Placements& settled,
            const Origins& origins) {
  return sharding::propagate(seed, Placement::of(split), TensorPolicy(reach, origins), settled);
}

int spare_columns(const Region& region, const Origins& origins) {
  int spare = 0;
  for (const auto& [op, flow] : region.placements.flows) {
    auto call = mlir::cast<ir::OperatorCall>(op);
    const bool splits_weight =
        llvm::any_of(llvm::zip(call.getOperands(), flow.operands), [&](const auto& pair) {
          return origins.is_weight(std::get<0>(pair)) && std::get<1>(pair).is_sharded();
        });
    if (splits_weight && operators::of(call).matmuls != nullptr)
      spare += flow.results[0].is_partial() ? -1 : 1;
  }
  return spare;
}

}  // namespace baton::tensor
