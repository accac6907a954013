#include "passes/sharding/propagation.h"

#include <deque>

namespace baton::sharding {
namespace {

class Propagation {
 public:
  Propagation(const Policy& policy, const Placements& settled) : policy_(policy), settled_(settled) {}

  Region run(mlir::Value seed, const Placement& placement) {
    wanted_.emplace_back(seed, placement);
    while (region_.obstacles.empty() || policy_.passes_obstacles()) {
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
  Placement placement_of(mlir::Value value) const {
    return region_.placements.values.lookup_or(value, settled_.values.lookup(value));
  }

  const Flow* flow_of(mlir::Operation* op) const {
    for (const Placements* placements : {&region_.placements, &settled_}) {
      if (const auto found = placements->flows.find(op); found != placements->flows.end())
        return &found->second;
    }
    return nullptr;
  }

  void place(mlir::Value value, const Placement& placement) {
    region_.placements.values[value] = placement;
    for (mlir::OpOperand& use : value.getUses()) {
      if (policy_.follows(use)) uses_.push_back(&use);
    }
  }

  /// Shards the value where it is made, if that can be.
  void pull(mlir::Value value, const Placement& placement) {
    using Source = Policy::Source;
    const Source source = policy_.source_of(value);
    if (source == Source::free || placement_of(value) == placement) return;
    const bool is_open = !placement_of(value).is_sharded() && flow_of(value.getDefiningOp()) == nullptr;
    if (is_open && source == Source::direct) return place(value, placement);
    if (!is_open || source == Source::sliced || !adopt(value.getDefiningOp(), value, placement))
      region_.sliced.push_back(value);
  }

  /// Makes the user run on the parts, if that can be.
  void push(mlir::OpOperand& use) {
    mlir::Operation* user = use.getOwner();
    const Placement placement = placement_of(use.get());
    if (flow_of(user) == nullptr) adopt(user, use.get(), placement);
    const Flow* flow = flow_of(user);
    if (flow == nullptr || flow->operands[use.getOperandNumber()] != placement)
      region_.obstacles.push_back(&use);
  }

  bool adopt(mlir::Operation* op, mlir::Value value, const Placement& placement) {
    auto call = mlir::dyn_cast_if_present<ir::OperatorCall>(op);
    const std::optional<Flow> flow = call ? policy_.flow_through(call, value, placement) : std::nullopt;
    if (!flow) return false;
    region_.placements.flows[op] = *flow;
    for (const auto [result, own] : llvm::zip(call.getResults(), flow->results)) {
      if (own.is_sharded()) place(result, own);
    }
    for (const auto [operand, wanted] : llvm::zip(call.getOperands(), flow->operands)) {
      if (wanted.is_sharded()) wanted_.emplace_back(operand, wanted);
    }
    return true;
  }

  const Policy& policy_;
  const Placements& settled_;
  Region region_;
  std::deque<std::pair<mlir::Value, Placement>> wanted_;
  std::deque<mlir::OpOperand*> uses_;
};

}  // namespace

void Placements::add(const Placements& more) {
  values.insert_range(more.values);
  flows.insert_range(more.flows);
}

Region propagate(mlir::Value seed, const Placement& placement, const Policy& policy,
                 const Placements& settled) {
  return Propagation(policy, settled).run(seed, placement);
}

}  // namespace baton::sharding
