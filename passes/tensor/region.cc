#include "passes/tensor/region.h"

#include <deque>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton::tensor {
namespace {

class Growth {
 public:
  Growth(Reach reach, const Placements& settled, const Origins& origins)
      : reach_(reach), settled_(settled), origins_(origins) {}

  Region run(mlir::Value seed, const Split& split) {
    wanted_.emplace_back(seed, split);
    while (region_.obstacles.empty() || reach_ == Reach::sequence) {
      if (!wanted_.empty()) {
        pull(wanted_.front().first, wanted_.front().second);
        wanted_.pop_front();
      } else if (!uses_.empty()) {
        push(*uses_.front());
        uses_.pop_front();
      } else {
        break;
      }
    }
    return std::move(region_);
  }

 private:
  Split split_of(mlir::Value value) const {
    return region_.placements.splits.lookup_or(value, settled_.splits.lookup(value));
  }

  const Flow* flow_of(mlir::Operation* op) const {
    for (const Placements* placements : {&region_.placements, &settled_}) {
      if (const auto found = placements->flows.find(op); found != placements->flows.end())
        return &found->second;
    }
    return nullptr;
  }

  void place(mlir::Value value, const Split& split) {
    region_.placements.splits[value] = split;
    if (reach_ == Reach::weight && !origins_.is_weight(value)) return;
    for (mlir::OpOperand& use : value.getUses()) uses_.push_back(&use);
  }

  /// Makes the value split where it is made, if that can be.
  void pull(mlir::Value value, const Split& split) {
    if (!origins_.has_parameters(value) || split_of(value) == split) return;
    const bool is_free = !split_of(value) && flow_of(value.getDefiningOp()) == nullptr;
    if (is_free && reach_ == Reach::sequence && ir::collective_making(value, "all_reduce")) {
      region_.scattered.push_back(value);
      return place(value, split);
    }
    const bool may_follow = reach_ == Reach::region || origins_.is_weight(value) == (reach_ == Reach::weight);
    if (is_free && may_follow && value.getDefiningOp<ir::ReadOp>()) return place(value, split);
    if (!is_free || !may_follow || !adopt(value.getDefiningOp(), value, split)) ++region_.slices;
  }

  /// Makes the user run on the parts, if that can be.
  void push(mlir::OpOperand& use) {
    mlir::Operation* user = use.getOwner();
    // A buffer is small, a prediction is no part of training, and a region gathers its inputs anyway.
    if (mlir::isa<ir::WriteOp, ir::PredictOp, ir::CollectiveOp>(user)) return;
    const Split split = split_of(use.get());
    if (flow_of(user) == nullptr) adopt(user, use.get(), split);
    const Flow* flow = flow_of(user);
    if (flow == nullptr || flow->operands[use.getOperandNumber()] != split) region_.obstacles.push_back(&use);
  }

  bool adopt(mlir::Operation* op, mlir::Value value, const Split& split) {
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    const std::optional<Flow> flow = call ? follow(call, value, split) : std::nullopt;
    if (!flow || origins_.is_local(call.getResult(0))) return false;
    const bool matmuls = operators::of(call).matmuls != nullptr;
    bool has_weight = false;
    bool splits_weight = false;
    for (const auto [operand, wanted] : llvm::zip(call.getOperands(), flow->operands)) {
      has_weight |= matmuls && origins_.is_weight(operand);
      splits_weight |= matmuls && origins_.is_weight(operand) && wanted;
    }
    // Either would send far more than a gather does: a weight's gradient, or all of attention's scores.
    if (reach_ == Reach::sequence ? has_weight || flow->kind != Flow::Kind::plain
                                  : matmuls && flow->kind == Flow::Kind::sum && !has_weight)
      return false;
    if (splits_weight) ++(flow->kind == Flow::Kind::sum ? region_.sums : region_.columns);
    region_.placements.flows[op] = *flow;
    for (const auto [result, own] : llvm::zip(call.getResults(), flow->results)) {
      if (own) place(result, own);
    }
    for (const auto [operand, wanted] : llvm::zip(call.getOperands(), flow->operands)) {
      if (wanted) wanted_.emplace_back(operand, wanted);
    }
    return true;
  }

  Reach reach_;
  const Placements& settled_;
  const Origins& origins_;
  Region region_;
  std::deque<std::pair<mlir::Value, Split>> wanted_;
  std::deque<mlir::OpOperand*> uses_;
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
  return Growth(reach, settled, origins).run(seed, split);
}

}  // namespace baton::tensor
