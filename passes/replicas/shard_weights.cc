#include "passes/replicas/shard_weights.h"

#include "compiler/ir/structure.h"
#include "runtime/program/sharding.h"

namespace baton {
namespace {

using mlir::func::FuncOp;

/// Empty unless `op` reads a weight or adds to its gradient.
llvm::StringRef weight_of(mlir::Operation& op) {
  if (auto read = mlir::dyn_cast<ir::ReadOp>(op)) return read.getWeight();
  auto sum = mlir::dyn_cast<ir::AccumulateOp>(op);
  return sum ? sum.getWeight() : "";
}

/// Replicas differ in their tiles, so no unit may move between this operation and the one before.
bool continues_loop(mlir::Operation* op) {
  return ir::tile_of(op) && ir::tile_of(op) == ir::tile_of(op->getPrevNode());
}

/// Gives each user of a sharded weight a read of its own, so that no unit is held from one far use to the
/// next.
void read_at_each_use(mlir::Block& body, const llvm::StringMap<int>& units) {
  llvm::DenseSet<mlir::Operation*> views;
  const std::function<mlir::Value(mlir::OpBuilder&, mlir::Value)> again = [&](mlir::OpBuilder& builder,
                                                                              mlir::Value value) {
    mlir::Operation* op = value.getDefiningOp();
    mlir::IRMapping operands;
    for (const mlir::Value operand : op->getOperands()) operands.map(operand, again(builder, operand));
    return builder.clone(*op, operands)->getResult(mlir::cast<mlir::OpResult>(value).getResultNumber());
  };
  for (mlir::Operation& op : body.without_terminator()) {
    if (mlir::isa<ir::ReadOp>(op) ? units.contains(weight_of(op))
                                  : ir::is_view(&op) && op.getNumOperands() == 1 &&
                                        views.contains(op.getOperand(0).getDefiningOp())) {
      views.insert(&op);
      continue;
    }
    mlir::Operation* first = &op;
    while (continues_loop(first)) first = first->getPrevNode();
    mlir::OpBuilder builder(first);
    for (mlir::OpOperand& use : op.getOpOperands()) {
      if (views.contains(use.get().getDefiningOp())) use.set(again(builder, use.get()));
    }
  }
  ir::erase_dead_code(body);
}

void add_moves(mlir::Block& body, const llvm::StringMap<int>& units, Sharding mode) {
  const auto ops = llvm::to_vector(llvm::make_pointer_range(body));
  std::vector<UnitUse> uses;
  for (const auto [position, op] : llvm::enumerate(ops)) {
    if (const auto unit = units.find(weight_of(*op)); unit != units.end())
      uses.push_back({position, unit->second, mlir::isa<ir::AccumulateOp>(op)});
  }
  for (const auto& [position, name, unit] : plan_moves(uses, mode)) {
    mlir::Operation* next = ops[position];
    while (continues_loop(next)) next = next->getNextNode();
    mlir::OpBuilder(next).create<ir::ShardOp>(next->getLoc(), name, unit);
  }
}

}  // namespace

void shard_weights(mlir::ModuleOp module, std::span<const int> stage_of_chunk, Sharding mode) {
  if (mode == Sharding::none) return;
  auto declarations = llvm::to_vector(module.getOps<ir::WeightOp>());
  std::vector<Weight> weights;
  for (ir::WeightOp weight : declarations) weights.push_back(weight.declaration());
  const auto indices = indices_by_name(weights);
  std::vector<std::set<int>> holders(weights.size());
  for (FuncOp function : module.getOps<FuncOp>()) {
    const std::optional<int> chunk = ir::integer_attribute(function, ir::kChunk);
    for (mlir::Operation& op : function.front()) {
      if (chunk && !weight_of(op).empty()) holders[indices.at(weight_of(op))].insert(stage_of_chunk[*chunk]);
    }
  }
  assign_units(weights, holders, mode);
  llvm::StringMap<int> units;
  for (const auto [declaration, weight] : llvm::zip(declarations, weights)) {
    if (weight.placement.unit) declaration.setUnit(units[weight.name] = *weight.placement.unit);
  }
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (mode == Sharding::full) read_at_each_use(function.front(), units);
    add_moves(function.front(), units, mode);
  }
}

}  // namespace baton
