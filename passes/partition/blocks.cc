#include "passes/partition/blocks.h"

#include <llvm/ADT/StringSet.h>

#include <algorithm>
#include <optional>

#include "compiler/ir/arguments.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

/// A longer chain of light operations is kept or sent like any other value.
constexpr int kDeepestFloatingChain = 24;
/// Stands for the depth of a parameter, on which only views float.
constexpr int kParameter = kDeepestFloatingChain;

bool is_light(ir::OperatorCall op) {
  return op.getNumOperands() == 0 || operators::of(op).has(operators::kLight) ||
         ir::find_operator(op.getCallee())->hasTag(at::Tag::pointwise);
}

/// A view that is as good to keep or send as its operand is, and as quick to make again.
bool follows_operand(mlir::Operation* op, std::int64_t samples) {
  return op->getNumOperands() == 1 && op->getNumResults() == 1 && is_alias(op) &&
         ir::type_of(op->getResult(0)).elements(samples) >= ir::type_of(op->getOperand(0)).elements(samples);
}

std::vector<Size> long_sides(mlir::Value value) {
  std::vector<Size> shape = ir::type_of(value).shape;
  std::erase(shape, Size{.fixed = 1});
  return shape;
}

bool is_forward(mlir::Operation* op) { return ir::phase_of(op) == Phase::forward; }

/// Whether `op` is a `reshape` that may have to copy, since its operand is strided.
bool may_copy(mlir::Operation* op) {
  if (!operators::has(op, operators::kReshapes)) return false;
  mlir::Value operand = op->getOperand(0);
  if (long_sides(operand) == long_sides(op->getResult(0))) return false;
  while (operators::made_by(operand, operators::kReshapes) &&
         long_sides(operand) == long_sides(operand.getDefiningOp()->getOperand(0))) {
    operand = operand.getDefiningOp()->getOperand(0);
  }
  // Splitting an axis works with any strides.
  return ir::is_view(operand.getDefiningOp()) && !operators::made_by(operand, operators::kReshapes) &&
         long_sides(op->getResult(0)).size() <= long_sides(operand).size();
}

}  // namespace

bool computes(mlir::Operation* op) {
  return mlir::isa<ir::OperatorCall, ir::CollectiveOp, ir::OwnIndicesOp>(op);
}

bool is_alias(mlir::Operation* op) { return ir::is_view(op) && !may_copy(op); }

Blocks::Blocks(mlir::ModuleOp module) : module_(module), body_(&ir::step_function(module).front()) {
  classify();
  if (anchors_.empty()) {
    anchors_.push_back(body_->getTerminator());
    numbers_.push_back(0);
  }
  members_.resize(anchors_.size());
  for (mlir::Operation& op : *body_) {
    if (floats(&op)) continue;
    settle(&op);
    members_[home(&op)].push_back(&op);
  }
  find_obstacles();
}

void Blocks::classify() {
  const mlir::SymbolTable symbols(module_);
  const std::int64_t samples = ir::batch_size_of(module_);
  llvm::StringSet<> written;
  for (ir::WriteOp write : body_->getOps<ir::WriteOp>()) written.insert(write.getWeight());

  // For each operation that can be made anew anywhere, the longest chain of light operations in it.
  llvm::DenseMap<mlir::Operation*, int> depths;
  const auto depth_of = [&](mlir::Operation* op) -> std::optional<int> {
    if (mlir::isa<ir::InputOp, ir::ConstantOp, ir::RandomOp, ir::LossScaleOp, ir::PlacesOp,
                  ir::FirstCopiesOp>(op))
      return 0;
    if (auto read = mlir::dyn_cast<ir::ReadOp>(op)) {
      if (written.contains(read.getWeight())) return std::nullopt;
      const WeightRole role = symbols.lookup<ir::WeightOp>(read.getWeight()).weight_role();
      return role == WeightRole::trained || role == WeightRole::frozen ? kParameter : 0;
    }
    const bool selects = mlir::isa<ir::SamplesOfOp, ir::OwnIndicesOp>(op) ||
                         (op->getNumResults() == 1 && ir::collective_making(op->getResult(0), "part"));
    if (!selects && !mlir::isa<ir::OperatorCall>(op)) return std::nullopt;
    int deepest = 0;
    for (const mlir::Value operand : op->getOperands()) {
      if (mlir::isa<mlir::BlockArgument>(operand)) continue;
      const auto found = depths.find(operand.getDefiningOp());
      if (found == depths.end()) return std::nullopt;
      deepest = std::max(deepest, found->second);
    }
    if (selects || ir::is_view(op)) return deepest;
    if (deepest < kDeepestFloatingChain && is_light(mlir::cast<ir::OperatorCall>(op))) return deepest + 1;
    return std::nullopt;
  };

  for (mlir::Operation& op : body_->without_terminator()) {
    if (mlir::isa<ir::CutOp>(op)) continue;
    if (const std::optional<int> depth = depth_of(&op)) {
      depths[&op] = *depth;
    } else if (follows_operand(&op, samples)) {
      followers_.insert(&op);
    } else if (computes(&op) && is_forward(&op) && !op.hasAttr(ir::kPredicted)) {
      homes_[&op] = count();
      anchors_.push_back(&op);
      const int previous = numbers_.empty() ? 0 : numbers_.back();
      numbers_.push_back(std::max(previous, ir::integer_attribute(&op, ir::kBlock).value_or(0)));
    } else {
      homes_[&op] = -1;
    }
  }
}

mlir::Value Blocks::source(mlir::Value value) const {
  while (followers_.contains(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return homes_.contains(value.getDefiningOp()) ? value : nullptr;
}

int Blocks::block_numbered(mlir::Operation* op) const {
  const auto next = std::ranges::lower_bound(numbers_, ir::integer_attribute(op, ir::kBlock).value_or(0));
  return std::min(static_cast<int>(next - numbers_.begin()), count() - 1);
}

void Blocks::settle(mlir::Operation* op) {
  if (home(op) >= 0) return;
  const int numbered = block_numbered(op);
  if (mlir::isa<ir::ReadOp>(op)) {
    // A changing buffer is read where it is first needed.
    int first = count();
    for (mlir::Operation* user : op->getUsers()) {
      if (is_forward(user))
        first = std::min(first, homes_.lookup_or(user, -1) >= 0 ? home(user) : block_numbered(user));
    }
    homes_[op] = first < count() ? first : numbered;
    return;
  }
  if (op->hasAttr(ir::kPredicted)) {
    int last = 0;
    for (const mlir::Value operand : op->getOperands()) {
      if (const mlir::Value value = source(operand)) last = std::max(last, home(value.getDefiningOp()));
    }
    homes_[op] = last;
    return;
  }
  std::optional<int> feeder;
  for (const mlir::Value operand : op->getOperands()) {
    const mlir::Value value = source(operand);
    if (!value || is_forward(value.getDefiningOp()) != is_forward(op)) continue;
    feeder = std::min(feeder.value_or(count()), home(value.getDefiningOp()));
  }
  // Effects, and the gradients of a weight's views, stay with what feeds them.
  const bool of_anchor = ir::integer_attribute(op, ir::kBlock) == numbers_[numbered];
  const bool stays = op->getNumResults() == 0 || (ir::phase_of(op) == Phase::weight && !of_anchor);
  homes_[op] = stays ? feeder.value_or(numbered) : std::min(numbered, feeder.value_or(numbered));
}

void Blocks::find_obstacles() {
  llvm::StringMap<std::pair<int, int>> spans;
  const auto touch = [&](llvm::StringRef buffer, mlir::Operation* op) {
    auto& [first, last] = spans.try_emplace(buffer, home(op), home(op)).first->second;
    first = std::min(first, home(op));
    last = std::max(last, home(op));
  };
  for (ir::ReadOp read : body_->getOps<ir::ReadOp>()) {
    if (!floats(read)) touch(read.getWeight(), read);
  }
  for (ir::WriteOp write : body_->getOps<ir::WriteOp>()) touch(write.getWeight(), write);
  obstacles_.resize(anchors_.size());
  for (ir::WriteOp write : body_->getOps<ir::WriteOp>()) {
    const auto [first, last] = spans.at(write.getWeight());
    std::fill(obstacles_.begin() + first + 1, obstacles_.begin() + last + 1, write);
  }
  std::map<std::int64_t, int> loop_starts;
  for (int block = 0; block < count(); ++block) {
    if (const std::optional<ir::Tile> tile = ir::tile_of(anchor(block))) {
      const int first = loop_starts.try_emplace(tile->loop, block).first->second;
      std::fill(obstacles_.begin() + first + 1, obstacles_.begin() + block + 1, anchor(first));
    }
  }
  for (const ir::Mixture& mixture : ir::mixtures_in(*body_))
    std::fill(obstacles_.begin() + home(mixture.route) + 1, obstacles_.begin() + home(mixture.combine) + 1,
              mixture.route);
}

}  // namespace baton
