#include "passes/experts/shard_experts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringSet.h>

#include <numeric>

#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr const char* kWithout =
    "leave out --expert-parallel; --shard full also spreads the experts' weights";

/// Whether each expert's part of the result comes from that of the operand, whatever their number.
bool keeps_experts_apart(mlir::Operation* op) {
  auto call = mlir::dyn_cast_if_present<ir::OperatorCall>(op);
  return call &&
         (operators::of(call).axes == operators::axes::permutation ||
          operators::has(call, operators::kConverts)) &&
         operators::axis_labels(call)->results[0][0] == 0;
}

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

/// All that has an entry for each expert.
class Experts {
 public:
  explicit Experts(mlir::ModuleOp module) {
    mlir::Block& step = ir::step_function(module).front();
    for (ir::Mixture& mixture : ir::mixtures_in(step)) add(mixture);
    for (ir::ReadOp read : step.getOps<ir::ReadOp>()) {
      if (weights.contains(read.getWeight())) add_views(read, read.getWeight());
    }
    for (ir::AccumulateOp sum : step.getOps<ir::AccumulateOp>()) {
      if (!weights.contains(sum.getWeight())) continue;
      for (mlir::Value part = sum.getValue();
           values.insert(part) && keeps_experts_apart(part.getDefiningOp());)
        part = part.getDefiningOp()->getOperand(0);
    }
    for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
      if (weights.contains(weight.getSymName()) && !weight.declaration().is_parameter())
        obstacle = fmt::format("'{}' is no parameter", weight.getSymName().str());
    }
  }

  /// Divides each layer's number of experts; 0 without any.
  std::int64_t common_count = 0;
  llvm::StringSet<> weights;
  llvm::SetVector<mlir::Value> values;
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
        mlir::Value source = use.get();
        while (is_expert_operand(use) && keeps_experts_apart(source.getDefiningOp()))
          source = source.getDefiningOp()->getOperand(0);
        if (auto read = source.getDefiningOp<ir::ReadOp>(); read && is_expert_operand(use)) {
          weights.insert(read.getWeight());
        } else if (is_expert_operand(use) ||
                   (!members.contains(source.getDefiningOp()) && !is_weight_or_constant(source))) {
          obstacle =
              fmt::format("{} takes an operand that is computed, and no plain weight", ir::describe(op));
        }
      }
    }
  }

  void add_views(mlir::Value value, llvm::StringRef weight) {
    values.insert(value);
    for (mlir::OpOperand& use : value.getUses()) {
      if (keeps_experts_apart(use.getOwner())) {
        add_views(use.getOwner()->getResult(0), weight);
      } else if (!is_expert_operand(use)) {
        obstacle = fmt::format("{} needs all experts of '{}'", ir::describe(use.getOwner()), weight.str());
      }
    }
  }
};

void check_degree(const Experts& experts, int degree) {
  if (experts.common_count == 0)
    throw UserError(
        fmt::format("--expert-parallel is {}, but Baton found no routed experts in the model", degree),
        fmt::format("leave it out, or {}", ir::kHowToRoute));
  if (!experts.obstacle.empty()) throw UserError("cannot shard the experts: " + experts.obstacle, kWithout);
}

ir::ValueType sharded_type(mlir::MLIRContext* context, TensorType type, int degree) {
  type.shape.at(0).fixed /= degree;
  return ir::ValueType::get(context, type);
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
  for (mlir::Value value : experts.values)
    value.setType(sharded_type(module.getContext(), ir::type_of(value), degree));
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    if (!experts.weights.contains(weight.getSymName())) continue;
    weight.setTypeAttr(mlir::TypeAttr::get(sharded_type(module.getContext(), weight.tensor_type(), degree)));
    weight.setExpertParallel(degree);
  }
  ir::set_integer_attribute(module, ir::kExpertParallel, degree);
}

}  // namespace baton
