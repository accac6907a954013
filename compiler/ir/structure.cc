#include "compiler/ir/structure.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "compiler/ir/arguments.h"
#include "runtime/base/error/user_error.h"

namespace baton::ir {
namespace {

using Names = std::array<llvm::StringRef, 4>;

// In the order of their enumerations.
constexpr Names kPhases = {"prepare", "forward", "backward", "weight"};
constexpr Names kRoles = {"trained", "frozen", "buffer", "constant"};

template <typename Enumeration>
std::optional<Enumeration> find_name(const Names& names, llvm::StringRef name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enumeration>(found - names.begin());
}

}  // namespace

mlir::func::FuncOp step_function(mlir::ModuleOp module) {
  if (auto function = module.lookupSymbol<mlir::func::FuncOp>(kStepFunction)) return function;
  throw UserError(fmt::format("the module has no function @{}", kStepFunction.str()),
                  "run this pass on a module that has not been cut into chunks yet");
}

mlir::func::FuncOp prepare_function(mlir::ModuleOp module) {
  return module.lookupSymbol<mlir::func::FuncOp>(kPrepareFunction);
}

mlir::func::FuncOp whole_function(mlir::ModuleOp module) {
  return module.lookupSymbol<mlir::func::FuncOp>(kWholeFunction);
}

bool gathers_for_gradients(mlir::ModuleOp module) {
  mlir::func::FuncOp whole = whole_function(module);
  return whole && whole.getNumResults() > 0;
}

mlir::func::FuncOp add_function(mlir::ModuleOp module, llvm::StringRef name) {
  auto builder = mlir::OpBuilder::atBlockEnd(module.getBody());
  auto function = builder.create<mlir::func::FuncOp>(module.getLoc(), name, builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  builder.create<mlir::func::ReturnOp>(module.getLoc());
  return function;
}

void update_signature(mlir::func::FuncOp function) {
  mlir::Block& body = function.front();
  function.setType(mlir::FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                           body.getTerminator()->getOperandTypes()));
}

std::vector<Weight> declared_weights(mlir::ModuleOp module) {
  std::vector<Weight> weights;
  for (WeightOp weight : module.getOps<WeightOp>()) weights.push_back(weight.declaration());
  for (Weight& weight : weights) weight.type = weight.whole_type();
  return weights;
}

std::optional<int> integer_attribute(mlir::Operation* op, llvm::StringRef name) {
  const auto attribute = op->getAttrOfType<mlir::IntegerAttr>(name);
  return attribute ? std::optional(static_cast<int>(attribute.getInt())) : std::nullopt;
}

void set_integer_attribute(mlir::Operation* op, llvm::StringRef name, int value) {
  op->setAttr(name, mlir::Builder(op->getContext()).getI64IntegerAttr(value));
}

std::int64_t batch_size_of(mlir::ModuleOp module) {
  if (const std::optional<int> samples = integer_attribute(module, kBatchSize)) return *samples;
  throw UserError("the module does not say its batch size", fmt::format("give it a {}", kBatchSize.str()));
}

Phase phase_of(mlir::Operation* op) {
  const auto name = op->getAttrOfType<mlir::StringAttr>(kPhase);
  return name ? phase_named(name.getValue()).value_or(Phase::forward) : Phase::forward;
}

void set_phase(mlir::Operation* op, Phase phase) {
  op->setAttr(kPhase, mlir::StringAttr::get(op->getContext(), name_of(phase)));
}

llvm::StringRef name_of(Phase phase) { return kPhases.at(static_cast<std::size_t>(phase)); }

std::optional<Phase> phase_named(llvm::StringRef name) { return find_name<Phase>(kPhases, name); }

llvm::StringRef name_of(WeightRole role) { return kRoles.at(static_cast<std::size_t>(role)); }

std::optional<WeightRole> role_named(llvm::StringRef name) { return find_name<WeightRole>(kRoles, name); }

std::vector<Input> declared_inputs(mlir::ModuleOp module) {
  std::vector<Input> inputs;
  for (DataOp data : module.getOps<DataOp>()) {
    inputs.push_back({data.getArray().str(), mlir::cast<ValueType>(data.getType()).getTensor()});
    if (data.getPadding()) inputs.back().padding = data.getPaddingAttr().getValueAsDouble();
  }
  return inputs;
}

std::optional<Tile> tile_of(mlir::Operation* op) {
  const auto attribute = op != nullptr ? op->getAttrOfType<ArgumentsAttr>(kTile) : nullptr;
  if (!attribute) return std::nullopt;
  const std::vector<Argument>& list = attribute.getList();
  return Tile{list.at(0).integer.fixed, list.at(1).integer, list.at(2).integer.fixed};
}

void set_tile(mlir::Operation* op, const Tile& tile) {
  op->setAttr(kTile, ArgumentsAttr::get(op->getContext(), std::vector{integer(tile.loop), integer(tile.rows),
                                                                      integer(tile.size)}));
}

bool only_predicts(mlir::Operation* op) { return mlir::isa<PredictOp>(op) || op->hasAttr(kPredicted); }

void mark_predictions(mlir::Block& block) {
  for (mlir::Operation& op : llvm::reverse(block)) {
    if (mlir::isa<OperatorCall, CollectiveOp>(op) && !op.use_empty() &&
        llvm::all_of(op.getUsers(), only_predicts))
      op.setAttr(kPredicted, mlir::UnitAttr::get(op.getContext()));
  }
}

void erase_dead_code(mlir::Block& block) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  }
}

}  // namespace baton::ir
