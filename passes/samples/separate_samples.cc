#include "passes/samples/separate_samples.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "passes/samples/analysis.h"
#include "passes/samples/expose_sums.h"

namespace baton {
namespace {

/// Computes values of the step function for the whole batch, in the prepare function.
class Preparation {
 public:
  explicit Preparation(mlir::ModuleOp module) : module_(module), step_(ir::step_function(module)) {}

  /// The argument of the step function that holds the whole batch's `value`.
  mlir::Value whole(mlir::Value value) {
    if (!prepare_) prepare_ = ir::add_function(module_, ir::kPrepareFunction);
    mlir::Value& argument = arguments_[value];
    if (argument) return argument;
    mlir::Operation* end = prepare_.front().getTerminator();
    end->insertOperands(end->getNumOperands(), copy(value));
    argument = step_.front().addArgument(value.getType(), value.getLoc());
    ir::update_signature(prepare_);
    ir::update_signature(step_);
    return argument;
  }

 private:
  mlir::Value copy(mlir::Value value) {
    if (!copies_.contains(value)) {
      for (const mlir::Value operand : value.getDefiningOp()->getOperands()) copy(operand);
      mlir::OpBuilder(prepare_.front().getTerminator()).clone(*value.getDefiningOp(), copies_);
    }
    return copies_.lookup(value);
  }

  mlir::ModuleOp module_;
  mlir::func::FuncOp step_;
  mlir::func::FuncOp prepare_;
  mlir::IRMapping copies_;
  llvm::DenseMap<mlir::Value, mlir::Value> arguments_;
};

/// This micro-batch's part of the batch's samples.
mlir::Value build_share(mlir::OpBuilder& builder, mlir::Location location, DType dtype,
                        Preparation& preparation) {
  const TensorType wide{dtype == DType::f64 ? dtype : DType::f32, {}};
  const mlir::Value samples = ir::build_full(builder, location, wide, ir::integer(kSampleCount));
  const mlir::Value share =
      ir::build_binary(builder, location, "div.Tensor", samples, preparation.whole(samples));
  return ir::build_convert(builder, location, share, dtype);
}

/// The part of `term` that falls to this micro-batch.
mlir::Value share_of(mlir::OpBuilder& builder, mlir::Location location, mlir::Value term, DType dtype,
                     Preparation& preparation) {
  const mlir::Value share = build_share(builder, location, dtype, preparation);
  return ir::build_binary(builder, location, "mul.Tensor", ir::build_convert(builder, location, term, dtype),
                          share);
}

/// total + (term - detach(term)) / share. The second part is zero. It gives the term the whole batch's
/// gradient, of which the micro-batch, reporting only its share of the loss, would pass on only that share.
mlir::Value build_total(mlir::Value term, const std::string& label, Preparation& preparation) {
  mlir::OpBuilder builder(term.getContext());
  builder.setInsertionPointAfterValue(term);
  const mlir::Location location = term.getLoc();
  const mlir::Value total = builder.create<ir::TotalOp>(location, term.getType(), label, term);
  const DType dtype = ir::type_of(term).dtype;
  if (!is_floating(dtype)) return total;
  const mlir::Value detached =
      ir::build_call(builder, location, "detach", {ir::operand(0)}, term, term.getType()).getResult(0);
  const mlir::Value zero = ir::build_binary(builder, location, "sub.Tensor", term, detached);
  const mlir::Value share = build_share(builder, location, dtype, preparation);
  return ir::build_binary(builder, location, "add.Tensor", total,
                          ir::build_binary(builder, location, "div.Tensor", zero, share));
}

void apply(const samples::Separation& separation, mlir::ModuleOp module) {
  Preparation preparation(module);
  for (const ir::WriteOp write : separation.step_writes)
    write->setAttr(ir::kAfterStep, mlir::UnitAttr::get(module.getContext()));
  for (const auto& [use, layout] : separation.imports) {
    mlir::OpBuilder builder(use->getOwner());
    const mlir::Value whole = preparation.whole(use->get());
    use->set(layout ? builder.create<ir::SamplesOfOp>(use->getOwner()->getLoc(), whole.getType(), whole,
                                                      ir::to_attribute(module.getContext(), *layout))
                    : whole);
  }
  llvm::DenseMap<mlir::Value, mlir::Value> totals;
  for (mlir::OpOperand* use : separation.totals) {
    mlir::Value& total = totals[use->get()];
    if (!total) total = build_total(use->get(), fmt::format("sum{}", totals.size()), preparation);
    use->set(total);
  }
  for (mlir::OpOperand* use : separation.shared_terms) {
    mlir::Operation* sum = use->getOwner();
    mlir::OpBuilder builder(sum);
    const DType dtype = ir::type_of(sum->getNumResults() == 0 ? use->get() : sum->getResult(0)).dtype;
    use->set(share_of(builder, sum->getLoc(), use->get(), dtype, preparation));
  }
  for (ir::OperatorCall sum : separation.shared_numbers) {
    mlir::OpBuilder builder(sum);
    const DType dtype = ir::type_of(sum.getResult(0)).dtype;
    samples::replace_numbers(sum, [&](const Argument& number) {
      return share_of(builder, sum.getLoc(), ir::build_full(builder, sum.getLoc(), {dtype, {}}, number),
                      dtype, preparation);
    });
  }
}

/// A figure that is only logged must neither keep the batch from being cut nor cost a second forward pass.
/// Returns the names of those that would.
std::vector<std::string> drop_costly_reports(mlir::Block& step, const samples::Separation& separation,
                                             bool allow_totals) {
  llvm::DenseSet<mlir::Operation*> obstacles = separation.coupling_ops;
  const auto hindered = [&] {
    auto reports = llvm::to_vector(step.getOps<ir::ReportOp>());
    llvm::erase_if(reports, [&](ir::ReportOp report) {
      return !obstacles.contains(report) &&
             llvm::none_of(ir::sources_of(report.getValue()),
                           [&](mlir::Operation* op) { return obstacles.contains(op); });
    });
    return reports;
  };
  const auto is_loss = [](ir::ReportOp report) { return report.getMetric() == "loss"; };
  const auto coupling = hindered();
  for (mlir::OpOperand* use : separation.totals) obstacles.insert(use->getOwner());
  auto reports = hindered();
  if (allow_totals && llvm::any_of(reports, is_loss)) reports = coupling;
  if (llvm::any_of(reports, is_loss)) return {};
  std::vector<std::string> names;
  for (ir::ReportOp report : reports) {
    names.push_back(report.getMetric().str());
    report.erase();
  }
  if (!names.empty()) ir::erase_dead_code(step);
  return names;
}

}  // namespace

std::vector<std::string> separate_samples(mlir::ModuleOp module, bool allow_totals) {
  mlir::Block& step = ir::step_function(module).front();
  samples::expose_sums(step);
  ir::erase_dead_code(step);
  samples::Separation separation = samples::analyse(module);
  const std::vector<std::string> unlogged =
      drop_costly_reports(step, separation, allow_totals || separation.totals_are_counts);
  if (!unlogged.empty()) separation = samples::analyse(module);
  if (separation.coupling.empty() && !separation.totals.empty() && !allow_totals &&
      !separation.totals_are_counts) {
    separation.coupling =
        fmt::format("{} {}", ir::describe(separation.totals.front()->getOwner()), samples::kNotLinear);
    module->setAttr(ir::kNeedsTotals, mlir::UnitAttr::get(module.getContext()));
  }
  for (ir::PredictOp predict : separation.unpredictable) predict.erase();
  for (auto [random, layout] : separation.draws)
    random.setSamplesAttr(ir::to_attribute(module.getContext(), layout));
  for (auto random : step.getOps<ir::RandomOp>()) random.getLikeMutable().clear();
  if (separation.coupling.empty()) {
    apply(separation, module);
  } else {
    module->setAttr(ir::kCoupled, mlir::StringAttr::get(module.getContext(), separation.coupling));
  }
  ir::erase_dead_code(step);
  return unlogged;
}

}  // namespace baton
