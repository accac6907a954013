#include "passes/positions/seeds.h"

#include "compiler/operators/table.h"

namespace baton::positions {
namespace {

/// The rows first, and then or therein their positions.
std::optional<Grid> leading_grid(const ir::Shape& shape) {
  const std::optional<Size> length = shape.empty() ? std::nullopt : divided(shape[0], kRowCount);
  if (!length || length->has_rows()) return std::nullopt;
  if (*length != kOne) return Grid{0, 0, *length};
  return shape.size() > 1 && shape[1] != kOne && !shape[1].has_rows() ? std::optional(Grid{0, 1, shape[1]})
                                                                      : std::nullopt;
}

/// The operand counts where the mask differs from `idle`.
std::optional<Seed> masked(ir::OperatorCall call, unsigned operand, mlir::Value mask, bool idle, Survey& survey) {
  const ir::Shape& shape = ir::shape_of(call.getOperand(operand));
  const std::optional<Grid> grid = leading_grid(shape);
  if (!grid || !survey.can_see(mask) || survey.can_see(call.getOperand(operand)) ||
      shape != ir::shape_of(call.getResult(0)))
    return std::nullopt;
  // A conversion makes no zero into something else.
  while (ir::made_by(mask, "expand") || (!idle && ir::made_by(mask, "_to_copy")))
    mask = mask.getDefiningOp()->getOperand(0);
  ir::Shape wanted(shape.begin(), shape.begin() + grid->position_axis + 1);
  wanted.resize(shape.size(), kOne);
  if (ir::shape_of(mask) != wanted) return std::nullopt;
  const mlir::Value marks =
      survey.writer().each("ne.Scalar", {survey.copy(mask)}, {ir::integer(idle ? 1 : 0)}, DType::boolean);
  return Seed{operand, *grid, survey.marked(marks, grid->length)};
}

/// `index` broadcasts to [n, 1], and counts from either end.
Seed picked(const Grid& grid, mlir::Value index, Survey& survey) {
  ir::CallBuilder& writer = survey.writer();
  const mlir::Value position =
      writer.each("remainder.Scalar", {index}, {ir::integer(grid.length)}, ir::type_of(index).dtype);
  const mlir::Value all = writer.expand(writer.count_to(grid.length), {kRowCount, grid.length});
  return {0, grid, survey.marked(writer.each("eq.Tensor", {all, position}, {}, DType::boolean), grid.length)};
}

std::optional<Seed> picked_by(ir::OperatorCall call, Survey& survey) {
  const std::optional<Grid> grid = leading_grid(ir::shape_of(call.getOperand(0)));
  if (!grid || grid->is_flat() || ir::rank_of(call.getOperand(0)) < 3) return std::nullopt;
  ir::CallBuilder& writer = survey.writer();
  if (call.family() == "select") {
    if (operators::axes_in(call.argument("dim"), ir::rank_of(call.getOperand(0)))[0] != 1)
      return std::nullopt;
    return picked(*grid,
                  ir::build_full(writer.builder, writer.location, {DType::i64, {}}, *call.argument("index")),
                  survey);
  }
  const std::optional<operators::AxisLabels> labels = operators::axis_labels(call);
  const bool has_one_a_row = labels && labels->counter == 1 && call.getNumOperands() == 3 &&
                             call.argument("indices")->list.size() == 2 &&
                             ir::shape_of(call.getOperand(1)) == ir::Shape{kRowCount} &&
                             ir::shape_of(call.getOperand(2)) == ir::Shape{kRowCount};
  if (!has_one_a_row || !survey.can_see(call.getOperand(2))) return std::nullopt;
  return picked(*grid, writer.reshape(survey.copy(call.getOperand(2)), {kRowCount, kOne}), survey);
}

std::optional<Seed> labelled(ir::OperatorCall loss, Survey& survey) {
  mlir::Value target = loss.operand("target");
  Argument ignored = *loss.argument("ignore_index");
  // All parts of a split vocabulary must drop the same positions.
  if (auto own = target.getDefiningOp<ir::OwnIndicesOp>()) {
    target = own.getIndices();
    ignored = ir::integer(own.getIgnoredAttr().getInt());
  }
  const std::optional<Grid> grid = leading_grid(ir::shape_of(target));
  if (!grid || !survey.can_see(target)) return std::nullopt;
  const mlir::Value marks =
      survey.writer().each("ne.Scalar", {survey.copy(target)}, {ignored}, DType::boolean);
  return Seed{0, *grid, survey.marked(marks, grid->length)};
}

}  // namespace

std::optional<Seed> seed_of(ir::OperatorCall call, Survey& survey) {
  const llvm::StringRef family = call.family();
  if (family == "nll_loss_forward") return labelled(call, survey);
  if (family == "select" || family == "index") return picked_by(call, survey);
  if (family == "masked_fill") return masked(call, 0, call.operand("mask"), true, survey);
  if (family == "where" && call.getNumOperands() == 3) {
    const std::optional<Seed> first = masked(call, 1, call.getOperand(0), false, survey);
    return first ? first : masked(call, 2, call.getOperand(0), true, survey);
  }
  if (family != "mul" || call.getNumOperands() != 2) return std::nullopt;
  const std::optional<Seed> first = masked(call, 0, call.getOperand(1), false, survey);
  return first ? first : masked(call, 1, call.getOperand(0), false, survey);
}

}  // namespace baton::positions
