#include "passes/autodiff/differentiate.h"

#include <llvm/ADT/StringSet.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/custom_gradient.h"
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
      : builder_(module.getContext(), this),
        differentiable_(ir::differentiable_values(module)),
        derivatives_(module) {}

  void append_to(mlir::func::FuncOp function) {
    mlir::Block& body = function.front();
    builder_.setInsertionPoint(body.getTerminator());
    for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(body)))) visit(op);
  }

  /// Hands the gradients of what the whole region has gathered to the step function.
  void connect(mlir::func::FuncOp whole, mlir::func::FuncOp step) {
    mlir::Operation* end = whole.front().getTerminator();
    for (ir::GatheredOp gathered : whole.getOps<ir::GatheredOp>()) {
      const mlir::Value gradient = gradients_.lookup(gathered);
      if (!gradient) continue;
      end->insertOperands(end->getNumOperands(), gradient);
      of_gathered_[gathered.getLabel()] = step.front().addArgument(gradient.getType(), gradient.getLoc());
    }
    ir::update_signature(whole);
    ir::update_signature(step);
  }

  void visit(mlir::Operation* op) {
    block_ = ir::integer_attribute(op, ir::kBlock).value_or(0);
    if (auto report = mlir::dyn_cast<ir::ReportOp>(op); report && report.getMetric() == "loss") {
      add(report.getValue(), seed(report));
    } else if (auto call = mlir::dyn_cast<ir::OperatorCall>(op)) {
      std::vector<mlir::Value> gradients;
      for (const mlir::Value result : call.getResults()) gradients.push_back(gradients_.lookup(result));
      if (llvm::none_of(gradients, [](mlir::Value each) { return bool(each); })) return;
      const std::optional<ir::CustomGradient> custom = ir::CustomGradient::of(call);
      custom ? run_backward_code(*custom, gradients) : pass_back(call, gradients);
    } else if (auto gather = mlir::dyn_cast<ir::GatherOp>(op)) {
      mlir::Value gradient = of_gathered_.lookup(gather.getLabel());
      if (gradient && gather.getSamplesAttr())
        gradient = builder_.create<ir::SamplesOfOp>(op->getLoc(), gradient.getType(), gradient,
                                                    gather.getSamplesAttr());
      if (gradient) add(gather.getPart(), gradient);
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
    if (ir::is_over_context(collective))
      return ir::build_over_context(
          builder_, collective.getLoc(), kind == "enter" ? "part" : "reduce_scatter", gradient,
          collective.getInput().getType(), static_cast<int>(collective.getLabel().value()));
    if (kind == "all_reduce") return gradient;
    if (kind == "enter") return ir::build_collective(builder_, collective.getLoc(), "all_reduce", gradient);
    return ir::build_collective(builder_, collective.getLoc(), kind == "all_gather" ? "part" : "all_gather",
                                gradient, ir::split_of(collective));
  }

  void run_backward_code(const ir::CustomGradient& custom, const std::vector<mlir::Value>& gradients) {
    mlir::IRMapping copies;
    for (const auto [placeholder, gradient] : llvm::zip(custom.placeholders, gradients)) {
      copies.map(placeholder, gradient ? gradient
                                       : ir::build_full(builder_, placeholder.getLoc(),
                                                        ir::type_of(placeholder), ir::integer(0)));
    }
    llvm::DenseSet<mlir::Operation*> sources;
    for (const mlir::Value gradient : custom.gradients) sources.insert_range(ir::sources_of(gradient));
    const auto is_copied = [&](mlir::Value value) { return copies.contains(value); };
    for (mlir::Operation& op : *builder_.getBlock()) {
      if (sources.contains(&op) && !ir::CustomGradient::of(&op) && llvm::any_of(op.getOperands(), is_copied))
        builder_.clone(op, copies);
    }
    for (const auto [input, gradient] : llvm::zip(custom.inputs, custom.gradients))
      add(input, ir::build_convert(builder_, gradient.getLoc(), copies.lookupOrDefault(gradient),
                                   ir::type_of(input).dtype));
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
  llvm::StringMap<mlir::Value> of_gathered_;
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
  for (const auto [number, op] : llvm::enumerate(step.without_terminator())) {
    if (!mlir::isa<ir::CutOp>(op)) ir::set_integer_attribute(&op, ir::kBlock, int(number));
  }
  BackwardBuilder backward(module);
  mlir::func::FuncOp whole = ir::whole_function(module);
  if (whole && !forward_only) {
    backward.append_to(whole);
    backward.connect(whole, ir::step_function(module));
    whole.front().walk([](mlir::Operation* op) {
      op->removeAttr(ir::kBlock);
      op->removeAttr(ir::kPhase);
    });
  }
  if (!forward_only) backward.append_to(ir::step_function(module));
  backward.refuse_failures();
  module.walk([](ir::OperatorCall call) {
    if (operators::has(call, operators::kDetaches)) call.getResult(0).replaceAllUsesWith(call.getOperand(0));
    if (const auto custom = ir::CustomGradient::of(call)) call->replaceAllUsesWith(custom->outputs);
  });
  if (whole) ir::erase_dead_code(whole.front());
  for (ir::CollectiveOp collective : step.getOps<ir::CollectiveOp>()) {
    if (collective.getKind() == "enter") collective.replaceAllUsesWith(collective.getInput());
  }
  ir::erase_dead_code(step);
  mark_weight_phase(step);
  freeze_unreached_weights(module, step, forward_only);
}

}  // namespace baton
