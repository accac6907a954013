#include "passes/experts/shard_experts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringSet.h>

#include <numeric>

#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/sharding/propagation.h"
#include "passes/sharding/rules.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr const char* kWithout =
    "leave out --expert-parallel; --shard full also spreads the experts' weights";

using sharding::Flow;
using sharding::Placement;

bool is_expert_operand(mlir::OpOperand& use) {
  return use.getOperandNumber() == 1
             ? mlir::isa<ir::ExpertMmOp>(use.getOwner()) ||
                   (mlir::isa<ir::QuantizedMmOp>(use.getOwner()) &&
                    mlir::cast<ir::QuantizedMmOp>(use.getOwner()).getLoads())
             : use.getOperandNumber() == 0 && mlir::isa<ir::ExpertRowsOp>(use.getOwner());
}

/// A replica without samples has only these at hand.
bool is_weight_or_constant(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  return mlir::isa_and_present<ir::ReadOp, ir::ConstantOp>(op) ||
         (op != nullptr && (ir::is_view(op) || operators::has(op, operators::kBroadcasts)) &&
          llvm::all_of(op->getOperands(), is_weight_or_constant));
}

/// Only views and casts lie between an expert's weight and its matmul, since they are the same for any number
/// of experts.
class ExpertPolicy final : public sharding::Policy {
 public:
  Source source_of(mlir::Value value) const override {
    return value.getDefiningOp<ir::ReadOp>() ? Source::direct : Source::computed;
  }

  bool follows(mlir::OpOperand& use) const override {
    return !is_expert_operand(use) && !mlir::isa<ir::AccumulateOp>(use.getOwner());
  }

  std::optional<Flow> flow_through(ir::OperatorCall call, mlir::Value value,
                                   const Placement& placement) const override {
    if (operators::of(call).axes != operators::axes::permutation &&
        !operators::has(call, operators::kConverts))
      return std::nullopt;
    const std::optional<Flow> flow = sharding::follow(call, value, placement);
    return flow && flow->operands[0] == flow->results[0] ? flow : std::nullopt;
  }

  bool passes_obstacles() const override { return true; }
};

/// All that has an entry for each expert.
class Experts {
 public:
  explicit Experts(mlir::ModuleOp module) {
    mlir::Block& step = ir::step_function(module).front();
    for (ir::Mixture& mixture : ir::mixtures_in(step)) add(mixture);
    for (ir::ReadOp read : step.getOps<ir::ReadOp>()) {
      if (!weights.contains(read.getWeight())) continue;
      for (mlir::OpOperand* use : follow_experts(read).obstacles)
        obstacle = fmt::format("{} needs all experts of '{}'", ir::describe(use->getOwner()),
                               read.getWeight().str());
    }
    for (ir::AccumulateOp sum : step.getOps<ir::AccumulateOp>()) {
      if (weights.contains(sum.getWeight())) values.insert_range(follow_experts(sum.getValue()).sliced);
    }
    for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
      if (weights.contains(weight.getSymName()) && !weight.declaration().is_parameter())
        obstacle = fmt::format("'{}' is no parameter", weight.getSymName().str());
    }
  }

  /// Divides each layer's number of experts; 0 without any.
  std::int64_t common_count = 0;
  llvm::StringSet<> weights;
  llvm::DenseSet<mlir::Value> values;
  /// Why they cannot be sharded; empty if they can.
  std::string obstacle;

 private:
  void add(ir::Mixture& mixture) {
    common_count = std::gcd(common_count, mixture.experts());
    values.insert(mixture.route.getResult(3));
    llvm::DenseSet<mlir::Operation*> members(mixture.hosted.begin(), mixture.hosted.end());
    members.insert_range(mixture.dispatches);
    members.insert(mixture.route);
    for (mlir::Operation* op : mixture.hosted) {
      for (mlir::OpOperand& use : op->getOpOperands()) {
        const bool is_plain = is_expert_operand(use) ? add_weight(use.get())
                                                     : members.contains(use.get().getDefiningOp()) ||
                                                           is_weight_or_constant(use.get());
        if (!is_plain)
          obstacle =
              fmt::format("{} takes an operand that is computed, and no plain weight", ir::describe(op));
      }
    }
  }

  /// False unless the operand is a view of a weight.
  bool add_weight(mlir::Value operand) {
    const sharding::Region region = follow_experts(operand);
    for (const mlir::Value value : llvm::make_first_range(region.placements.values)) {
      if (auto read = value.getDefiningOp<ir::ReadOp>()) weights.insert(read.getWeight());
    }
    return region.sliced.empty();
  }

  sharding::Region follow_experts(mlir::Value value) {
    sharding::Region region =
        sharding::propagate(value, Placement::along(0, ir::type_of(value).shape.at(0)), ExpertPolicy());
    values.insert_range(llvm::make_first_range(region.placements.values));
    return region;
  }
};

void check_degree(const Experts& experts, int degree) {
  if (experts.common_count == 0)
    throw UserError(
        fmt::format("--expert-parallel is {}, but Baton found no routed experts in the model", degree),
        fmt::format("leave it out, or {}", ir::kHowToRoute));
  if (!experts.obstacle.empty()) throw UserError("cannot shard the experts: " + experts.obstacle, kWithout);
}

}  // namespace

std::int64_t common_expert_count(mlir::ModuleOp module) {
  const Experts experts(module);
  return experts.obstacle.empty() ? std::max<std::int64_t>(1, experts.common_count) : 1;
}

void shard_experts(mlir::ModuleOp module, int degree) {
  if (degree == 1) return;
  const Experts experts(module);
  check_degree(experts, degree);
  if (experts.common_count % degree != 0) {
    std::vector<int> fitting;
    for (int each = 1; each <= experts.common_count; ++each) {
      if (experts.common_count % each == 0) fitting.push_back(each);
    }
    throw UserError(fmt::format("--expert-parallel {} does not divide the layers' {} experts", degree,
                                experts.common_count),
                    fmt::format("pass one of {} that also divides the replicas", fmt::join(fitting, ", ")));
  }
  const auto split_of = [&](const TensorType& type) {
    return split_of_experts(type.shape.at(0).fixed, degree);
  };
  for (mlir::Value value : experts.values) {
    const TensorType& whole = ir::type_of(value);
    value.setType(ir::ValueType::get(module.getContext(), split_of(whole).part_of(whole)));
  }
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    if (experts.weights.contains(weight.getSymName()))
      weight.divide(MeshAxis::expert, split_of(weight.tensor_type()));
  }
  ir::set_integer_attribute(module, ir::kExpertParallel, degree);
}

}  // namespace baton
