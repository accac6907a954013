#include "passes/positions/grid.h"

#include "compiler/ir/mesh.h"
#include "compiler/operators/table.h"

namespace baton::positions {
namespace {

std::optional<Grid> before_reshaping(const ir::Shape& operand, const ir::Shape& result, const Grid& grid) {
  const auto [first, second] = std::minmax(grid.row_axis, grid.position_axis);
  const Size before = product_of(std::span(result).first(first));
  const Size before_second =
      grid.is_flat() ? before * kRowCount : product_of(std::span(result).first(second));
  const bool rows_lead = first == grid.row_axis;
  const auto axis_of = [&](Size outer, Size size) -> std::optional<std::int64_t> {
    for (std::int64_t axis = 0; axis < std::ssize(operand); ++axis) {
      if (operand[axis] == size && product_of(std::span(operand).first(axis)) == outer) return axis;
    }
    return std::nullopt;
  };
  const std::optional<std::int64_t> rows = axis_of(rows_lead ? before : before_second, kRowCount);
  const std::optional<std::int64_t> positions = axis_of(rows_lead ? before_second : before, grid.length);
  if (rows && positions) return Grid{*rows, *positions, grid.length};
  const std::optional<std::int64_t> both = axis_of(before, kRowCount * grid.length);
  if (both && rows_lead && before_second == before * kRowCount) return Grid{*both, *both, grid.length};
  return std::nullopt;
}

std::optional<Passage> passage_by_labels(ir::OperatorCall call, mlir::OpResult result, const Grid& grid) {
  const std::optional<operators::AxisLabels> labels = operators::axis_labels(call);
  if (!labels || labels->counter || operators::has(call, operators::kNamesSizes | operators::kMixesTokens)) return std::nullopt;
  const std::vector<int>& own = labels->results[result.getResultNumber()];
  if (own[grid.row_axis] == operators::kMixed || own[grid.position_axis] == operators::kMixed)
    return std::nullopt;
  const auto rule = operators::of(call).axes;
  const bool broadcasts = rule == nullptr || rule == operators::axes::pointwise;
  bool fits = true;
  const auto share_of = [&](mlir::Value value, const std::vector<int>& axes) -> Share {
    const auto find = [&](std::int64_t axis) -> std::optional<std::int64_t> {
      const std::int64_t place = std::ranges::find(axes, own[axis]) - axes.begin();
      if (place == std::ssize(axes)) return std::nullopt;
      if (ir::shape_of(value)[place] == kOne && !operators::of(call).has(operators::kNoBroadcast))
        return std::nullopt;
      fits = fits && ir::shape_of(value)[place] == ir::shape_of(result)[axis];
      return place;
    };
    const std::optional<std::int64_t> rows = find(grid.row_axis);
    const std::optional<std::int64_t> positions = find(grid.position_axis);
    if (rows && positions) return {Share::Kind::own, {*rows, *positions, grid.length}};
    if (!rows && !positions) return {};
    fits = fits && broadcasts;
    return {rows ? Share::Kind::by_row : Share::Kind::by_position, grid};
  };
  Passage passage;
  for (const auto& [operand, axes] : llvm::zip_equal(call.getOperands(), labels->operands))
    passage.operands.push_back(share_of(operand, axes));
  for (const auto& [each, axes] : llvm::zip_equal(call.getResults(), labels->results)) {
    const Share share = share_of(each, axes);
    fits = fits && (share.kind == Share::Kind::own || each.use_empty());
    passage.results.push_back(share.kind == Share::Kind::own ? std::optional(share.grid) : std::nullopt);
  }
  const bool takes_positions =
      llvm::is_contained(llvm::map_range(passage.operands, std::mem_fn(&Share::kind)), Share::Kind::own);
  return fits && (broadcasts || takes_positions) ? std::optional(passage) : std::nullopt;
}

}  // namespace

TensorType Grid::packed(TensorType type, Size count) const {
  type.shape[row_axis] = kOne;
  type.shape[position_axis] = count;
  return type;
}

std::optional<Passage> passage_through(mlir::OpResult result, const Grid& grid) {
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(result.getOwner())) {
    const Split split = ir::split_of(collective);
    if (split && (split.axis == grid.row_axis || split.axis == grid.position_axis)) return std::nullopt;
    return Passage{{{Share::Kind::own, grid}}, {grid}};
  }
  auto call = mlir::dyn_cast<ir::OperatorCall>(result.getOwner());
  if (!call) return std::nullopt;
  if (!operators::has(call, operators::kReshapes)) return passage_by_labels(call, result, grid);
  const std::optional<Grid> earlier = before_reshaping(ir::shape_of(call.getOperand(0)), ir::shape_of(result), grid);
  return earlier ? std::optional(Passage{{{Share::Kind::own, *earlier}}, {grid}}) : std::nullopt;
}

}  // namespace baton::positions
