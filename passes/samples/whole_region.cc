#include "passes/samples/whole_region.h"

#include "compiler/ir/call_builder.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"

namespace baton::samples {
namespace {

/// `value` in the micro-batch that has the first sample, and zeros in the others.
mlir::Value only_once(ir::CallBuilder& writer, mlir::Value value, Preparation& preparation) {
  const mlir::Value is_later =
      writer.each("ne.Scalar", {writer.count_to(kSampleCount)}, {ir::integer(0)}, DType::boolean);
  const mlir::Value all_later =
      writer.call("all", {preparation.samples_of(writer.builder, writer.location, is_later, {})}, {},
                  {DType::boolean, {}});
  return writer.call("masked_fill.Scalar", {value, all_later}, {ir::integer(0)}, ir::type_of(value));
}

}  // namespace

std::string meeting_of(const Separation& separation) {
  for (const std::string& why : llvm::make_second_range(separation.whole_region)) {
    if (!why.empty()) return why;
  }
  return "";
}

Burden burden_of(const Separation& separation, const llvm::DenseSet<mlir::Operation*>& ops,
                 std::int64_t batch_size) {
  Burden burden;
  llvm::DenseSet<mlir::Value> counted;
  for (mlir::Operation* op : ops) {
    if (!separation.whole_region.contains(op)) continue;
    burden.routes = burden.routes || ir::is_routing(op) || mlir::isa<ir::GroupedMmOp>(op);
    for (const mlir::Value operand : op->getOperands()) {
      const auto parts = separation.gathered.find(operand);
      if (parts == separation.gathered.end() || !counted.insert(operand).second) continue;
      if (parts->second.is_shared) burden.shared_elements += ir::type_of(operand).elements(batch_size);
      if (!parts->second.is_shared) burden.gathered_bytes += ir::type_of(operand).bytes(batch_size);
    }
  }
  return burden;
}

void outline_whole_region(mlir::ModuleOp module, const Separation& separation, Preparation& preparation) {
  if (separation.whole_region.empty()) return;
  mlir::func::FuncOp function = ir::add_function(module, ir::kWholeFunction);
  function->setAttr(ir::kMeeting, mlir::StringAttr::get(module.getContext(), meeting_of(separation)));
  ir::set_phase(function, Phase::prepare);
  mlir::OpBuilder inside(function.front().getTerminator());
  mlir::IRMapping copies;
  int labels = 0;
  const auto gather = [&](mlir::Value value, const Parts& parts, ir::CallBuilder writer) {
    const std::string label = fmt::format("value{}", labels++);
    writer.builder.create<ir::GatherOp>(
        writer.location, label, parts.is_shared ? only_once(writer, value, preparation) : value,
        parts.samples ? ir::to_attribute(module.getContext(), *parts.samples) : nullptr);
    return inside.create<ir::GatheredOp>(writer.location, value.getType(), label).getResult();
  };
  for (mlir::Operation* op : llvm::make_first_range(separation.whole_region)) {
    for (const mlir::Value operand : op->getOperands()) {
      const auto parts = separation.gathered.find(operand);
      if (parts != separation.gathered.end() && !copies.contains(operand))
        copies.map(operand, gather(operand, parts->second, ir::CallBuilder::before(op)));
      copy_with_sources(operand, function, copies);
    }
    mlir::Operation* copy = inside.clone(*op, copies);
    if (mlir::isa<ir::WriteOp>(copy)) copy->setAttr(ir::kAfterStep, inside.getUnitAttr());
  }
  for (mlir::Operation* op : llvm::reverse(llvm::make_first_range(separation.whole_region))) op->erase();
}

}  // namespace baton::samples
