#include "passes/autodiff/differentiate.h"

#include <llvm/ADT/StringSet.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/autodiff/derivatives.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// Whether the value is a weight with its elements rearranged or converted.
bool is_weight_view(mlir::Value value) {
  auto call = value.getDefiningOp<ir::OperatorCall>();
  if (!call) return value.getDefiningOp<ir::ReadOp>() != nullptr;
  return operators::has(call, operators::kRearranges | operators::kBroadcasts | operators::kConverts) &&
         call.getNumOperands() > 0 && is_weight_view(call.getOperand(0));
}

class BackwardBuilder : private mlir::OpBuilder::Listener {
 public:
  explicit BackwardBuilder(mlir::ModuleOp module)
      : builder_(ir::step_function(module).front().getTerminator(), this),
        differentiable_(ir::differentiable_values(module)),
        derivatives_(module) {}

  void visit(mlir::Operation* op) {
    block_ = ir::integer_attribute(op, ir::kBlock).value_or(0);
    if (auto report = mlir::dyn_cast<ir::ReportOp>(op); report && report.getMetric() == "loss") {
      add(report.getValue(), seed(report));
    } else if (auto call = mlir::dyn_cast<ir::OperatorCall>(op)) {
      std::vector<mlir::Value> gradients;
      for (const mlir::Value result : call.getResults()) gradients.push_back(gradients_.lookup(result));
      if (llvm::any_of(gradients, [](mlir::Value each) { return bool(each); })) pass_back(call, gradients);
    } else if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op)) {
      if (const mlir::Value gradient = gradients_.lookup(collective))
        add(collective.getInput(), transposed(collective, gradient));
    }
  }

  /// One message for all the operators without a derivative.
  void refuse_failures() const {
    if (failures_.empty()) return;
    std::string lines;
    for (const Failure& failure : std::views::values(failures_)) {
      lines +=
          fmt::format("\n  {}{}: {}", failure.first,
                      failure.count > 1 ? fmt::format(" and {} more", failure.count - 1) : "", failure.why);
    }
    throw UserError("cannot differentiate these operators" + lines,
                    "detach their operands, or compute the same with other operators");
  }

 private:
  struct Failure {
    int count = 0;
    std::string first;
    std::string why;
  };

  void notifyOperationInserted(mlir::Operation* op, mlir::OpBuilder::InsertPoint /*previous*/) override {
    ir::set_integer_attribute(op, ir::kBlock, block_);
    ir::set_phase(op, Phase::backward);
  }

  mlir::Value seed(ir::ReportOp report) {
    const TensorType& type = ir::type_of(report.getValue());
    const mlir::Value one = ir::build_full(builder_, report.getLoc(), type, ir::integer(1));
    if (!report->getParentOfType<mlir::ModuleOp>()->hasAttr(ir::kScaledLoss)) return one;
    const mlir::Value scale = builder_.create<ir::LossScaleOp>(
        report.getLoc(), ir::ValueType::get(report.getContext(), TensorType()));
    return ir::build_binary(builder_, report.getLoc(), "mul.Tensor", one, scale);
  }

  mlir::Value transposed(ir::CollectiveOp collective, mlir::Value gradient) {
    const llvm::StringRef kind = collective.getKind();
    if (kind == "all_reduce") return gradient;
    if (kind == "enter") return ir::build_collective(builder_, collective.getLoc(), "all_reduce", gradient);
    return ir::build_collective(builder_, collective.getLoc(), kind == "all_gather" ? "part" : "all_gather",
                                gradient, ir::split_of(collective));
  }

  void pass_back(ir::OperatorCall call, const std::vector<mlir::Value>& gradients) {
    std::vector<bool> wanted;
    for (const mlir::Value operand : call.getOperands()) wanted.push_back(differentiable_.contains(operand));
    std::vector<mlir::Value> found;
    try {
      found = derivatives_.build(builder_, call, gradients, wanted);
    } catch (const std::exception& error) {
      Failure& failure = failures_[call.getCallee().str()];
      failure = {failure.count + 1, ir::describe(call), message_of(error)};
      // Go on with zeros, to find the other failures too.
      for (const mlir::Value operand : call.getOperands()) {
        found.push_back(ir::build_full(builder_, call.getLoc(), ir::type_of(operand), ir::integer(0)));
      }
    }
    for (const auto [operand, gradient] : llvm::zip(call.getOperands(), found)) {
      if (gradient) add(operand, gradient);
    }
  }

  void add(mlir::Value value, mlir::Value gradient) {
    if (!differentiable_.contains(value)) return;
    // Each use of a weight accumulates on its own, so no weight's gradient travels between chunks as a
    // message.
    if (auto read = value.getDefiningOp<ir::ReadOp>()) {
      builder_.create<ir::AccumulateOp>(gradient.getLoc(), gradient, read.getWeight());
    } else if (is_weight_view(value)) {
      pass_back(value.getDefiningOp<ir::OperatorCall>(), {gradient});
    } else {
      mlir::Value& sum = gradients_[value];
      sum = sum ? ir::build_binary(builder_, gradient.getLoc(), "add.Tensor", sum, gradient) : gradient;
    }
  }

  mlir::OpBuilder builder_;
  llvm::DenseSet<mlir::Value> differentiable_;
  Derivatives derivatives_;
  llvm::DenseMap<mlir::Value, mlir::Value> gradients_;
  std::map<std::string, Failure> failures_;
  int block_ = 0;
};

/// What only leads to the weight gradients of its own block can wait.
void mark_weight_phase(mlir::Block& step) {
  for (mlir::Operation& op : llvm::reverse(step)) {
    const auto can_wait = [&](mlir::Operation* user) {
      return ir::phase_of(user) == Phase::weight && user->getAttr(ir::kBlock) == op.getAttr(ir::kBlock);
    };
    if (ir::phase_of(&op) == Phase::backward && llvm::all_of(op.getUsers(), can_wait))
      ir::set_phase(&op, Phase::weight);
  }
}

void freeze_unreached_weights(mlir::ModuleOp module, mlir::Block& step, bool forward_only) {
  llvm::StringSet<> reached;
  for (auto accumulate : step.getOps<ir::AccumulateOp>()) reached.insert(accumulate.getWeight());
  if (reached.empty() && !forward_only) {
    throw UserError("no weight gets a gradient from the loss",
                    "leave a weight unfrozen, and do not detach what the loss is computed from");
  }
  for (auto weight : module.getOps<ir::WeightOp>()) {
    if (weight.weight_role() == WeightRole::trained && !reached.contains(weight.getSymName())) {
      weight.setRole(ir::name_of(WeightRole::frozen));
    }
  }
}

}  // namespace

void differentiate(mlir::ModuleOp module, bool forward_only) {
  mlir::Block& step = ir::step_function(module).front();
  const auto forward = llvm::to_vector(llvm::make_pointer_range(step.without_terminator()));
  for (const auto [number, op] : llvm::enumerate(forward)) {
    if (!mlir::isa<ir::CutOp>(op)) ir::set_integer_attribute(op, ir::kBlock, int(number));
  }
  BackwardBuilder backward(module);
  for (mlir::Operation* op : llvm::reverse(forward)) {
    if (!forward_only) backward.visit(op);
  }
  backward.refuse_failures();
  module.walk([](ir::OperatorCall call) {
    if (operators::has(call, operators::kDetaches)) call.getResult(0).replaceAllUsesWith(call.getOperand(0));
  });
  for (ir::CollectiveOp collective : step.getOps<ir::CollectiveOp>()) {
    if (collective.getKind() == "enter") collective.replaceAllUsesWith(collective.getInput());
  }
  ir::erase_dead_code(step);
  mark_weight_phase(step);
  freeze_unreached_weights(module, step, forward_only);
}

}  // namespace baton
