#include "passes/tokens/seeds.h"

#include "compiler/operators/table.h"

namespace baton::tokens {
namespace {

/// The sequences first, and then or therein their tokens.
std::optional<Grid> leading_grid(const ir::Shape& shape, std::span<const Size> counts) {
  if (shape.empty()) return std::nullopt;
  if (llvm::is_contained(counts, shape[0])) {
    const bool has_tokens = shape.size() > 1 && shape[1] != kOne && !shape[1].has_samples();
    return has_tokens ? std::optional(Grid{0, 1, shape[1], shape[0]}) : std::nullopt;
  }
  for (const Size sequences : counts) {
    if (const std::optional<Size> length = divided(shape[0], sequences); length && !length->has_samples())
      return Grid{0, 0, *length, sequences};
  }
  return std::nullopt;
}

/// The operand counts where the mask differs from `idle`.
std::optional<Seed> masked(ir::OperatorCall call, unsigned operand, mlir::Value mask, bool idle,
                           TokenFinder& finder) {
  const ir::Shape& shape = ir::shape_of(call.getOperand(operand));
  const std::optional<Grid> grid = leading_grid(shape, finder.sequence_counts());
  if (!grid || !finder.can_see(mask) || finder.can_see(call.getOperand(operand)) ||
      shape != ir::shape_of(call.getResult(0)))
    return std::nullopt;
  // A conversion makes no zero into something else.
  while (operators::made_by(mask,
                            idle ? operators::kBroadcasts : operators::kBroadcasts | operators::kConverts) &&
         mask.getDefiningOp()->getNumOperands() > 0)
    mask = mask.getDefiningOp()->getOperand(0);
  ir::Shape wanted(shape.begin(), shape.begin() + grid->token_axis + 1);
  wanted.resize(shape.size(), kOne);
  if (ir::shape_of(mask) != wanted) return std::nullopt;
  return Seed{operand, *grid, finder.differing(mask, ir::integer(idle ? 1 : 0), *grid)};
}

/// `index` broadcasts to [sequences, 1], and counts from either end.
Seed picked(const Grid& grid, mlir::Value index, TokenFinder& finder) {
  ir::CallBuilder& writer = finder.writer();
  const mlir::Value position =
      writer.each("remainder.Scalar", {index}, {ir::integer(grid.length)}, ir::type_of(index).dtype);
  const mlir::Value all = writer.expand(writer.count_to(grid.length), {grid.sequences, grid.length});
  return {0, grid, finder.marked(writer.each("eq.Tensor", {all, position}, {}, DType::boolean), grid)};
}

bool picks_one_index(ir::OperatorCall call) {
  return operators::has(call, operators::kSelects) && ir::is_view(call) && call.argument("index") != nullptr;
}

std::optional<Seed> picked_by(ir::OperatorCall call, TokenFinder& finder) {
  const std::optional<Grid> grid = leading_grid(ir::shape_of(call.getOperand(0)), finder.sequence_counts());
  if (!grid || grid->is_flat() || ir::rank_of(call.getOperand(0)) < 3) return std::nullopt;
  ir::CallBuilder& writer = finder.writer();
  if (picks_one_index(call)) {
    if (operators::axes_in(call.argument("dim"), ir::rank_of(call.getOperand(0)))[0] != 1)
      return std::nullopt;
    return picked(*grid,
                  ir::build_full(writer.builder, writer.location, {DType::i64, {}}, *call.argument("index")),
                  finder);
  }
  const std::optional<operators::AxisLabels> labels = operators::axis_labels(call);
  const bool has_one_a_sample = labels && labels->counter == 1 && call.getNumOperands() == 3 &&
                                call.argument("indices")->list.size() == 2 &&
                                ir::shape_of(call.getOperand(1)) == ir::Shape{grid->sequences} &&
                                ir::shape_of(call.getOperand(2)) == ir::Shape{grid->sequences};
  if (!has_one_a_sample || !finder.can_see(call.getOperand(2))) return std::nullopt;
  return picked(*grid, writer.reshape(finder.copy(call.getOperand(2)), {grid->sequences, kOne}), finder);
}

std::optional<Seed> labelled(ir::OperatorCall loss, TokenFinder& finder) {
  mlir::Value target = loss.operand("target");
  Argument ignored = *loss.argument("ignore_index");
  // All parts of a split vocabulary must drop the same tokens.
  if (auto own = target.getDefiningOp<ir::OwnIndicesOp>()) {
    target = own.getIndices();
    ignored = ir::integer(own.getIgnoredAttr().getInt());
  }
  const std::optional<Grid> grid = leading_grid(ir::shape_of(target), finder.sequence_counts());
  if (!grid || !finder.can_see(target)) return std::nullopt;
  return Seed{0, *grid, finder.differing(target, ignored, *grid)};
}

}  // namespace

std::optional<Seed> seed_of(ir::OperatorCall call, TokenFinder& finder) {
  const bool selects = operators::has(call, operators::kSelects);
  if (operators::has(call, operators::kNllLoss) && ir::rank_of(call.getOperand(0)) <= 2)
    return labelled(call, finder);
  if (picks_one_index(call) || (selects && call.argument("indices") != nullptr))
    return picked_by(call, finder);
  if (selects && call.operand("mask")) return masked(call, 0, call.operand("mask"), true, finder);
  if (call.operand("condition") && call.getNumOperands() == 3) {
    const std::optional<Seed> first = masked(call, 1, call.getOperand(0), false, finder);
    return first ? first : masked(call, 2, call.getOperand(0), true, finder);
  }
  if (!operators::has(call, operators::kBilinear) || !operators::has(call, operators::kScales) ||
      call.getNumOperands() != 2)
    return std::nullopt;
  const std::optional<Seed> first = masked(call, 0, call.getOperand(1), false, finder);
  return first ? first : masked(call, 1, call.getOperand(0), false, finder);
}

}  // namespace baton::tokens
