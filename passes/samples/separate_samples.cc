#include "passes/samples/separate_samples.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/samples/expose_sums.h"
#include "passes/samples/whole_region.h"

namespace baton {
namespace {

using samples::Preparation;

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

void apply(const samples::Separation& separation, mlir::ModuleOp module) {
  Preparation preparation(module);
  samples::outline_whole_region(module, separation, preparation);
  for (const ir::WriteOp write : separation.step_writes)
    write->setAttr(ir::kAfterStep, mlir::UnitAttr::get(module.getContext()));
  for (const auto& [use, layout] : separation.imports) {
    mlir::OpBuilder builder(use->getOwner());
    use->set(layout ? preparation.samples_of(builder, use->getOwner()->getLoc(), use->get(), *layout)
                    : preparation.whole(use->get()));
  }
  llvm::DenseMap<mlir::Value, mlir::Value> totals;
  for (mlir::OpOperand* use : separation.totals) {
    const mlir::Value term = use->get();
    mlir::Value& total = totals[term];
    mlir::OpBuilder builder(module.getContext());
    builder.setInsertionPointAfterValue(term);
    if (!total)
      total = builder.create<ir::TotalOp>(term.getLoc(), term.getType(), fmt::format("sum{}", totals.size()),
                                          term);
    use->set(total);
  }
  for (mlir::OpOperand* use : separation.shared_terms) {
    mlir::Operation* sum = use->getOwner();
    mlir::OpBuilder builder(sum);
    const bool adds = operators::has(sum, operators::kAdditive);
    const DType dtype = ir::type_of(adds ? sum->getResult(0) : use->get()).dtype;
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

/// Every rank holds the whole region's operands, and its weights are sent in every step.
bool is_bearable(const samples::Burden& burden, mlir::ModuleOp module, Cutting cutting) {
  constexpr std::int64_t kFewElements = 1 << 12;
  constexpr std::int64_t kMostElements = 1 << 26;
  constexpr std::int64_t kCheapBytes = 1 << 28;
  if (burden.routes || burden.shared_elements > kMostElements || cutting == Cutting::never) return false;
  if (cutting == Cutting::always) return true;
  std::int64_t elements = 0;
  for (const Weight& weight : ir::declared_weights(module)) elements += weight.type.elements(0);
  return burden.shared_elements <= std::max(kFewElements, elements / 4) &&
         burden.gathered_bytes <= kCheapBytes;
}

/// A figure that is only logged must not keep the batch from being cut. Returns the names of those that
/// would.
std::vector<std::string> drop_costly_reports(mlir::ModuleOp module, const samples::Separation& separation) {
  std::vector<std::string> names;
  for (mlir::Operation* op : llvm::make_first_range(separation.whole_region)) {
    auto report = mlir::dyn_cast<ir::ReportOp>(op);
    if (!report || samples::reports_loss(report)) continue;
    const samples::Burden burden =
        samples::burden_of(separation, ir::sources_of(report.getValue()), ir::batch_size_of(module));
    if (is_bearable(burden, module, Cutting::if_cheap)) continue;
    names.push_back(report.getMetric().str());
    report.erase();
  }
  ir::erase_dead_code(ir::step_function(module).front());
  return names;
}

}  // namespace

std::vector<std::string> separate_samples(mlir::ModuleOp module, Cutting cutting) {
  mlir::Block& step = ir::step_function(module).front();
  samples::expose_sums(step);
  ir::erase_dead_code(step);
  samples::Separation separation = samples::analyse(module);
  std::vector<std::string> unlogged;
  if (cutting != Cutting::never &&
      llvm::none_of(llvm::make_first_range(separation.whole_region), samples::reports_loss))
    unlogged = drop_costly_reports(module, separation);
  if (!unlogged.empty()) separation = samples::analyse(module);
  const auto region = llvm::make_first_range(separation.whole_region);
  const samples::Burden burden =
      samples::burden_of(separation, {region.begin(), region.end()}, ir::batch_size_of(module));
  // The ranks know the region by what it gathers.
  const bool is_apart =
      region.empty() || (!separation.gathered.empty() && is_bearable(burden, module, cutting));
  for (ir::PredictOp predict : separation.unpredictable) predict.erase();
  for (auto [random, layout] : separation.draws)
    random.setSamplesAttr(ir::to_attribute(module.getContext(), layout));
  for (auto random : step.getOps<ir::RandomOp>()) random.getLikeMutable().clear();
  mlir::Builder builder(module);
  if (is_apart) {
    apply(separation, module);
  } else if (!separation.gathered.empty() && is_bearable(burden, module, Cutting::always)) {
    module->setAttr(ir::kCoupled, builder.getStringAttr(samples::meeting_of(separation)));
    module->setAttr(ir::kCanBeCut, builder.getUnitAttr());
  } else {
    module->setAttr(ir::kCoupled, builder.getStringAttr(samples::meeting_of(separation) +
                                                        ", and too much of the model follows that"));
  }
  ir::erase_dead_code(step);
  return unlogged;
}

}  // namespace baton
