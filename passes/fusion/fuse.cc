#include "passes/fusion/fuse.h"

#include "compiler/ir/call_builder.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/fusion/chains.h"

namespace baton {
namespace {

codegen::Target target_of(mlir::ModuleOp module) {
  return module->hasAttr(ir::kForGpu) ? codegen::Target::gpu : codegen::Target::cpu;
}

void build_fusion(const fusion::Group& chain, mlir::Operation* before) {
  const auto is_outside = [&](mlir::Operation* user) { return !llvm::is_contained(chain.members, user); };
  llvm::SmallVector<mlir::Value> outputs;
  bool reduces = false;
  for (mlir::Operation* member : chain.members) {
    if (llvm::any_of(member->getUsers(), is_outside)) outputs.push_back(member->getResult(0));
    reduces = reduces || operators::has(member, operators::kReduces);
  }
  mlir::OpBuilder builder(before);
  auto fusion = builder.create<ir::FusionOp>(
      chain.members.front()->getLoc(), mlir::ValueRange(outputs).getTypes(),
      mlir::TypeAttr::get(chain.domain.getType()), reduces ? builder.getUnitAttr() : nullptr, nullptr);
  for (auto [output, result] : llvm::zip(outputs, fusion.getResults()))
    output.replaceUsesWithIf(result, [&](mlir::OpOperand& use) { return is_outside(use.getOwner()); });
  if (const std::optional<ir::Tile> tile = ir::tile_of(chain.members.front())) ir::set_tile(fusion, *tile);
  builder.createBlock(&fusion.getChain());
  auto yield = builder.create<ir::YieldOp>(chain.members.back()->getLoc(), outputs);
  for (mlir::Operation* member : chain.members) member->moveBefore(yield);
}

/// The product of the transposed factors.
mlir::Value transposed_product(mlir::Operation* product) {
  ir::CallBuilder writer = ir::CallBuilder::before(product);
  const auto transposed = [](TensorType type) {
    std::ranges::reverse(type.shape);
    return type;
  };
  const mlir::Value left =
      writer.call("t", {product->getOperand(1)}, {}, transposed(ir::type_of(product->getOperand(1))));
  const mlir::Value right =
      writer.call("t", {product->getOperand(0)}, {}, transposed(ir::type_of(product->getOperand(0))));
  const mlir::Value result =
      writer.call("mm", {left, right}, {}, transposed(ir::type_of(product->getResult(0))));
  for (const mlir::Value each : {left, right, result})
    each.getDefiningOp()->setDiscardableAttrs(product->getDiscardableAttrDictionary());
  return result;
}

void fuse_accumulation(ir::AccumulateOp sum) {
  mlir::Value value = sum.getValue();
  while (value.hasOneUse() && operators::made_by(value, operators::kReshapes))
    value = value.getDefiningOp()->getOperand(0);
  if (ir::OperatorCall swap = ir::made_by(value, "t"); swap && value.hasOneUse()) {
    const ir::OperatorCall product = operators::made_by(swap.getOperand(0), operators::kMatmul);
    if (!product || !product->hasOneUse()) return;
    value = transposed_product(product);
  } else if (auto maker = value.getDefiningOp<ir::OperatorCall>();
             !maker || !value.hasOneUse() ||
             operators::of(maker).accumulated != mlir::cast<mlir::OpResult>(value).getResultNumber()) {
    return;
  }
  sum.getValueMutable().assign(value);
  sum.setFused(true);
}

}  // namespace

void mark_chains(mlir::ModuleOp module) {
  std::array<std::vector<mlir::Operation*>, 2> directions;
  for (mlir::Operation& op : ir::step_function(module).front().without_terminator())
    directions.at(ir::phase_of(&op) == Phase::forward ? 0 : 1).push_back(&op);
  int number = 0;
  for (const std::vector<mlir::Operation*>& ops : directions) {
    for (const fusion::Group& group :
         fusion::find_chains(ops, ir::batch_size_of(module), target_of(module))) {
      if (!group.domain) continue;
      for (mlir::Operation* member : group.members) ir::set_integer_attribute(member, ir::kChain, number);
      ++number;
    }
  }
}

void fuse_chains(mlir::ModuleOp module) {
  std::int64_t microbatches = 1;
  module.walk([&](ir::CallOp call) {
    microbatches = std::max<std::int64_t>(microbatches, call.getMicrobatch().value_or(0) + 1);
  });
  const std::int64_t rows = llvm::divideCeilSigned(ir::batch_size_of(module), microbatches);
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    mlir::Block& body = function.front();
    ir::mark_predictions(body);
    // No chain reaches into a loop or out of it.
    std::vector<std::vector<mlir::Operation*>> runs(1);
    for (mlir::Operation& op : body.without_terminator()) {
      if (ir::tile_of(&op) != ir::tile_of(op.getPrevNode())) runs.emplace_back();
      runs.back().push_back(&op);
    }
    for (const std::vector<mlir::Operation*>& ops : runs) {
      for (const fusion::Group& group : fusion::find_chains(ops, rows, target_of(module))) {
        for (mlir::Operation* member : group.members) member->moveBefore(body.getTerminator());
        if (group.domain) build_fusion(group, body.getTerminator());
      }
    }
  }
}

void fuse_accumulations(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  for (const ir::AccumulateOp sum : step.getOps<ir::AccumulateOp>()) fuse_accumulation(sum);
  ir::erase_dead_code(step);
}

}  // namespace baton
