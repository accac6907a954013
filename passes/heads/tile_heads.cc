#include "passes/heads/tile_heads.h"

#include <llvm/ADT/EquivalenceClasses.h>

#include "compiler/ir/call_builder.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/heads/logits.h"

namespace baton {
namespace {

using namespace heads;
using Ops = std::vector<mlir::Operation*>;

Size rows_in(mlir::Value value) { return product_of(llvm::ArrayRef(ir::shape_of(value)).drop_back()); }

bool is_pointwise(mlir::Operation* op) {
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op))
    return !ir::split_of(collective) && !ir::is_over_context(op);
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call || call.getNumResults() != 1) return false;
  const auto rule = operators::of(call).axes;
  return rule == operators::axes::pointwise || (rule == nullptr && operators::axis_labels(call));
}

/// Whether it makes each row of its results from that row of its operands, in another way than pointwise.
bool is_along_rows(mlir::Operation* op) {
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op))
    return ir::split_of(collective) && ir::split_of(collective).axis + 1 == ir::rank_of(collective);
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call) return false;
  if (call.family() == "nll_loss_forward")
    return ir::rank_of(call.getOperand(0)) == 2 &&
           *call.argument("reduction") != ir::integer(operators::kMean);
  const auto rule = operators::of(call).axes;
  const auto has_same_rows = [&](mlir::Value each) {
    return ir::rank_of(each) == ir::rank_of(call.getOperand(0)) &&
           rows_in(each) == rows_in(call.getOperand(0));
  };
  return (rule == operators::axes::along_axes || rule == operators::axes::reduction ||
          call.family() == "gather") &&
         works_along_rows(call) && llvm::all_of(call.getOperands(), has_same_rows);
}

/// All that a head's logits become while they are about as wide.
struct Logits {
  explicit Logits(ir::OperatorCall head) {
    const std::int64_t width = ir::shape_of(head.getResult(0)).back().fixed;
    const auto is_wide = [&](mlir::Value value) {
      return ir::rank_of(value) >= 2 && ir::shape_of(value).back().is_fixed() &&
             4 * ir::shape_of(value).back().fixed > width;
    };
    values.insert(head.getResult(0));
    for (std::size_t next = 0; next < values.size(); ++next) {
      for (mlir::Operation* user : values[next].getUsers()) {
        if (ir::only_predicts(user)) continue;
        auto call = mlir::dyn_cast<ir::OperatorCall>(user);
        is_normalised =
            is_normalised ||
            (call && llvm::is_contained({"_log_softmax", "_softmax", "logsumexp", "exp"}, call.family()));
        if (!(call && moves_rows(call)) && !is_pointwise(user) && !is_along_rows(user)) {
          if (obstacle == nullptr) obstacle = user;
          // A softmax behind it still shows that these are logits.
          if (call && !operators::is_linear_layer(call) &&
              call.getResult(0).getType() == values[next].getType())
            values.insert(call.getResult(0));
        } else if (llvm::any_of(user->getResults(), is_wide)) {
          values.insert(user->result_begin(), user->result_end());
        } else {
          ends.insert(user);
        }
      }
    }
  }

  llvm::SetVector<mlir::Value> values;
  /// They give a few numbers for each row.
  llvm::DenseSet<mlir::Operation*> ends;
  bool is_normalised = false;
  mlir::Operation* obstacle = nullptr;
};

/// Computes values again as matrices. Whatever chooses rows of the logits is done to the head's input.
class RowBuilder {
 public:
  RowBuilder(mlir::MLIRContext* context, llvm::DenseSet<mlir::Value> logits)
      : writer_{mlir::OpBuilder(context), mlir::UnknownLoc::get(context)}, logits_(std::move(logits)) {}

  /// The new value for a result of an operation that ends some logits.
  mlir::Value rebuild(mlir::OpResult result) {
    mlir::Operation* end = result.getOwner();
    writer_ = ir::CallBuilder::before(end);
    const mlir::Value made =
        copy_of(end, rows_in(end->getOperand(0)), {})->getResult(result.getResultNumber());
    return writer_.reshape(made, ir::shape_of(result));
  }

  /// What it has built, but for the ways from the rest of the graph and back.
  llvm::DenseSet<mlir::Operation*> members;

 private:
  /// Whether `value` comes from logits by operations on single ones of their `rows`.
  bool follows_logits(mlir::Value value, Size rows) {
    if (logits_.contains(value)) return true;
    mlir::Operation* op = value.getDefiningOp();
    const std::optional<Size> width = divided(product_of(ir::shape_of(value)), rows);
    if (op == nullptr || op->getNumOperands() == 0 || !width || !width->is_fixed()) return false;
    if (const auto known = follows_.find({value.getAsOpaquePointer(), rows}); known != follows_.end())
      return known->second;
    const bool keeps_rows = operators::has(op, operators::kReshapes) ||
                            (is_pointwise(op) && (*width == kOne || rows_in(value) == rows)) ||
                            (is_along_rows(op) && rows_in(op->getOperand(0)) == rows);
    return follows_[{value.getAsOpaquePointer(), rows}] =
               keeps_rows &&
               llvm::any_of(op->getOperands(), [&](mlir::Value each) { return follows_logits(each, rows); });
  }

  /// `value` as a matrix of `rows`, after the calls in `moves`, of which the last comes first.
  mlir::Value matrix(mlir::Value value, Size rows, Ops moves) {
    if (!follows_logits(value, rows)) return moved(value, rows, moves);
    mlir::Operation* op = value.getDefiningOp();
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (operators::has(op, operators::kReshapes)) return matrix(op->getOperand(0), rows, moves);
    if (call && moves_rows(call)) {
      moves.push_back(op);
      return matrix(op->getOperand(0), rows_in(op->getOperand(0)), moves);
    }
    const mlir::Value made =
        copy_of(op, rows, moves)->getResult(mlir::cast<mlir::OpResult>(value).getResultNumber());
    return ir::rank_of(made) == 2 ? made : member(writer_.reshape(made, {ir::shape_of(made)[0], kOne}));
  }

  mlir::Value moved(mlir::Value value, Size rows, const Ops& moves) {
    const Size width = divided(product_of(ir::shape_of(value)), rows).value();
    for (mlir::Operation* move : llvm::reverse(moves)) {
      ir::Shape shape = ir::shape_of(move->getOperand(0));
      shape.back() = width;
      value = move_rows(writer_.builder, mlir::cast<ir::OperatorCall>(move), writer_.reshape(value, shape));
    }
    return writer_.reshape(value, {rows_after(rows, moves), width});
  }

  static Size rows_after(Size rows, const Ops& moves) {
    return moves.empty() ? rows : rows_in(moves.front()->getResult(0));
  }

  mlir::Value member(mlir::Value value) {
    members.insert(value.getDefiningOp());
    return value;
  }

  mlir::Value broadcast(mlir::Value operand, mlir::Value result, Size rows, const Ops& moves) {
    ir::Shape shape = ir::shape_of(result);
    const Size elements = product_of(ir::shape_of(operand));
    if (ir::rank_of(operand) == 0) return operand;
    if (product_of(shape) != rows) shape.back() = ir::shape_of(operand).back();
    if (elements == product_of(shape)) return matrix(operand, rows, moves);
    if (elements == shape.back() && elements.is_fixed() && rows_in(result) == rows)
      return writer_.reshape(operand, {elements});
    return moved(writer_.expand(operand, shape), rows, moves);
  }

  llvm::SmallVector<mlir::Value> operands_for(mlir::Operation* op, Size rows, const Ops& moves) {
    llvm::SmallVector<mlir::Value> operands = op->getOperands();
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (call && operators::is_linear_layer(call)) {
      operands.end()[-2] = moved(operands.end()[-2], rows, moves);
    } else if (operators::has(op, operators::kNllLoss)) {
      operands[0] = matrix(operands[0], rows, moves);
      operands[1] = writer_.reshape(moved(operands[1], rows, moves), {rows_after(rows, moves)});
    } else {
      for (mlir::Value& each : operands)
        each = is_pointwise(op) ? broadcast(each, op->getResult(0), rows, moves) : matrix(each, rows, moves);
    }
    return operands;
  }

  mlir::Operation* copy_of(mlir::Operation* op, Size rows, const Ops& moves) {
    if (const auto known = copies_.find({op, moves}); known != copies_.end()) return known->second;
    const llvm::SmallVector<mlir::Value> operands = operands_for(op, rows, moves);
    mlir::Operation* copy = writer_.builder.clone(*op);
    copy->setOperands(operands);
    for (mlir::Value result : copy->getResults()) {
      TensorType type = ir::type_of(result);
      if (type.shape.empty()) continue;
      const bool drops_axis = is_along_rows(op) && ir::rank_of(result) < ir::rank_of(op->getOperand(0));
      type.shape = {rows_after(rows, moves), divided(product_of(type.shape), rows).value()};
      if (drops_axis) type.shape.pop_back();
      result.setType(ir::ValueType::get(op->getContext(), type));
    }
    if (is_along_rows(op)) name_second_axis(copy);
    operators::restate_shape(copy);
    members.insert(copy);
    return copies_[{op, moves}] = copy;
  }

  static void name_second_axis(mlir::Operation* op) {
    if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op)) {
      Split split = ir::split_of(collective);
      split.axis = 1;
      return collective.setSplitAttr(ir::to_attribute(op->getContext(), split));
    }
    auto call = mlir::cast<ir::OperatorCall>(op);
    if (const Argument* axis = call.argument("dim"))
      call.set_argument("dim", axis->kind == Argument::Kind::list ? ir::sizes({kOne}) : ir::integer(1));
  }

  ir::CallBuilder writer_;
  llvm::DenseSet<mlir::Value> logits_;
  std::map<std::pair<void*, Size>, bool> follows_;
  std::map<std::pair<mlir::Operation*, Ops>, mlir::Operation*> copies_;
};

/// Enough rows that a matmul does not wait for the weight's memory.
std::int64_t tile_size(std::int64_t width, bool is_for_gpu) {
  constexpr std::int64_t kCpuScores = 1 << 21;
  constexpr std::int64_t kGpuScores = 1 << 26;
  constexpr std::int64_t kLeastRows = 96;
  return std::max(kLeastRows, (is_for_gpu ? kGpuScores : kCpuScores) / width);
}

void mark_loops(mlir::ModuleOp module, const llvm::DenseSet<mlir::Operation*>& built) {
  Ops members;
  llvm::EquivalenceClasses<mlir::Operation*> loops;
  for (mlir::Operation& op : ir::step_function(module).front()) {
    if (!built.contains(&op)) continue;
    loops.insert(members.emplace_back(&op));
    for (const mlir::Value operand : op.getOperands()) {
      if (built.contains(operand.getDefiningOp())) loops.unionSets(operand.getDefiningOp(), &op);
    }
  }
  llvm::DenseMap<mlir::Operation*, ir::Tile> tiles;
  for (mlir::Operation* op : members) {
    // The first of a loop is a head.
    const ir::Shape& shape = ir::shape_of(op->getResult(0));
    mlir::Operation* leader = loops.getLeaderValue(op);
    if (!tiles.contains(leader))
      tiles[leader] = {tiles.size(), shape[0], tile_size(shape[1].fixed, module->hasAttr(ir::kForGpu))};
    ir::set_tile(op, tiles[leader]);
    if (shape.size() == 2 && shape[1] != kOne)
      op->setAttr(ir::kRematerialized, mlir::UnitAttr::get(op->getContext()));
  }
}

/// Whether `op` has that axis, and no other size that varies.
bool works_on_rows(mlir::Operation* op, Size rows) {
  const auto has_rows = [&](mlir::Value value) { return llvm::is_contained(ir::shape_of(value), rows); };
  const auto is_plain = [&](mlir::Value value) {
    return ir::is_tensor(value) &&
           llvm::count_if(ir::shape_of(value), std::not_fn(&Size::is_fixed)) == has_rows(value);
  };
  if (!llvm::all_of(op->getOperands(), is_plain) || !llvm::all_of(op->getResults(), is_plain)) return false;
  return llvm::any_of(op->getResults(), has_rows) ||
         (operators::has(op, operators::kSums | operators::kMatmul) &&
          llvm::any_of(op->getOperands(), has_rows));
}

}  // namespace

std::vector<std::string> tile_heads(mlir::ModuleOp module, std::int64_t least_scores) {
  mlir::Block& step = ir::step_function(module).front();
  ir::mark_predictions(step);
  std::vector<std::string> notes;
  llvm::DenseSet<mlir::Value> values;
  llvm::DenseSet<mlir::Operation*> ends;
  for (ir::OperatorCall head : step.getOps<ir::OperatorCall>()) {
    if (!operators::is_linear_layer(head) || ir::only_predicts(head) ||
        !rows_in(head.getResult(0)).has_samples() || !ir::type_of(head.getOperands().back()).is_fixed() ||
        !is_large(head.getResult(0), least_scores))
      continue;
    const Logits logits(head);
    if (!logits.is_normalised) continue;
    if (logits.obstacle != nullptr) {
      notes.push_back(fmt::format("all logits of {} are kept at once, since {} does not work token by token",
                                  ir::describe(ir::place_of(head.getLoc())), ir::describe(logits.obstacle)));
      continue;
    }
    values.insert_range(logits.values);
    ends.insert_range(logits.ends);
  }
  RowBuilder builder(module.getContext(), std::move(values));
  std::vector<std::pair<mlir::Value, mlir::Value>> replacements;
  for (mlir::Operation& op : step) {
    for (const mlir::OpResult result : op.getResults()) {
      if (ends.contains(&op) && !result.use_empty())
        replacements.emplace_back(result, builder.rebuild(result));
    }
  }
  for (auto [old, anew] : replacements) old.replaceAllUsesWith(anew);
  ir::erase_dead_code(step);
  ir::mark_predictions(step);
  mark_loops(module, builder.members);
  return notes;
}

void tile_gradients(mlir::ModuleOp module) {
  llvm::DenseMap<mlir::Attribute, ir::Tile> by_block;
  for (mlir::Operation& op : ir::step_function(module).front()) {
    const mlir::Attribute block = op.getAttr(ir::kBlock);
    std::optional<ir::Tile> tile = ir::tile_of(&op);
    if (ir::phase_of(&op) == Phase::forward) {
      if (tile) by_block[block] = *tile;
      continue;
    }
    if (auto sum = mlir::dyn_cast<ir::AccumulateOp>(op)) {
      if (sum.getFused()) tile = ir::tile_of(sum.getValue().getDefiningOp());
    } else if (mlir::isa<ir::CollectiveOp>(op) && !by_block.contains(block)) {
      // The derivative of an `enter`, which is gone, sums a number for each row.
      if (!ir::is_over_context(&op) && ir::rank_of(op.getResult(0)) == 2 &&
          ir::shape_of(op.getResult(0))[1] == kOne)
        tile = ir::tile_of(op.getOperand(0).getDefiningOp());
    } else if (by_block.contains(block) && works_on_rows(&op, by_block[block].rows)) {
      tile = by_block[block];
    }
    if (!tile) continue;
    ir::set_tile(&op, *tile);
    // A W of its own would need all the logits' gradients.
    ir::set_phase(&op, Phase::backward);
  }
}

}  // namespace baton
