#include "passes/tokens/grid.h"

#include "compiler/ir/mesh.h"
#include "compiler/operators/table.h"

namespace baton::tokens {
namespace {

std::optional<Grid> before_reshaping(const ir::Shape& operand, const ir::Shape& result, const Grid& grid) {
  const auto [first, second] = std::minmax(grid.sample_axis, grid.token_axis);
  const Size before = product_of(std::span(result).first(first));
  const Size before_second =
      grid.is_flat() ? before * grid.sequences : product_of(std::span(result).first(second));
  const bool samples_lead = first == grid.sample_axis;
  const auto axis_of = [&](Size outer, Size size) -> std::optional<std::int64_t> {
    for (std::int64_t axis = 0; axis < std::ssize(operand); ++axis) {
      if (operand[axis] == size && product_of(std::span(operand).first(axis)) == outer) return axis;
    }
    return std::nullopt;
  };
  // The axis that starts with `size` and, if that is the last of the grid, what else it holds.
  const auto leading = [&](Size outer, Size size, Grid earlier) -> std::optional<Grid> {
    for (earlier.token_axis = 0; earlier.token_axis < std::ssize(operand); ++earlier.token_axis) {
      const std::optional<Size> inner = divided(operand[earlier.token_axis], size);
      if (!inner || product_of(std::span(operand).first(earlier.token_axis)) != outer) continue;
      earlier.inner = *inner;
      return samples_lead || *inner == grid.inner ? std::optional(earlier) : std::nullopt;
    }
    return std::nullopt;
  };
  if (const std::optional<std::int64_t> samples =
          axis_of(samples_lead ? before : before_second, grid.sequences)) {
    return leading(samples_lead ? before_second : before, grid.length,
                   {*samples, 0, grid.length, grid.sequences});
  }
  if (samples_lead && before_second == before * grid.sequences) {
    std::optional<Grid> flat = leading(before, grid.tokens(), grid);
    if (flat) flat->sample_axis = flat->token_axis;
    return flat;
  }
  return std::nullopt;
}

std::optional<Passage> passage_by_labels(ir::OperatorCall call, mlir::OpResult result, const Grid& grid) {
  const std::optional<operators::AxisLabels> labels = operators::axis_labels(call);
  // The tokens are then whole images, as in the slots of a vision tower.
  const bool keeps_batch =
      grid.is_flat() && grid.token_axis == 0 && operators::of(call).axes == operators::axes::convolution;
  if (!labels || labels->counter ||
      (operators::has(call, operators::kNamesSizes | operators::kMixesTokens) && !keeps_batch))
    return std::nullopt;
  const std::vector<int>& own = labels->results[result.getResultNumber()];
  if (own[grid.sample_axis] == operators::kMixed || own[grid.token_axis] == operators::kMixed)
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
    const std::optional<std::int64_t> samples = find(grid.sample_axis);
    const std::optional<std::int64_t> tokens = find(grid.token_axis);
    if (samples && tokens)
      return {Share::Kind::own, {*samples, *tokens, grid.length, grid.sequences, grid.inner}};
    if (!samples && !tokens) return {};
    fits = fits && broadcasts && grid.inner == kOne;
    return {samples ? Share::Kind::by_sample : Share::Kind::by_token, grid};
  };
  Passage passage;
  for (const auto& [operand, axes] : llvm::zip_equal(call.getOperands(), labels->operands))
    passage.operands.push_back(share_of(operand, axes));
  for (const auto& [each, axes] : llvm::zip_equal(call.getResults(), labels->results)) {
    const Share share = share_of(each, axes);
    fits = fits && (share.kind == Share::Kind::own || each.use_empty());
    passage.results.push_back(share.kind == Share::Kind::own ? std::optional(share.grid) : std::nullopt);
  }
  const bool takes_tokens =
      llvm::is_contained(llvm::map_range(passage.operands, std::mem_fn(&Share::kind)), Share::Kind::own);
  return fits && (broadcasts || takes_tokens) ? std::optional(passage) : std::nullopt;
}

/// Of attention whose sequences are the grid's tokens.
std::optional<Passage> passage_through_batch(ir::OperatorCall call, const Grid& grid) {
  if (!grid.is_flat() || grid.token_axis != 0) return std::nullopt;
  Passage passage{.results = std::vector<std::optional<Grid>>(call.getNumResults(), grid)};
  for (const mlir::Value operand : call.getOperands())
    passage.operands.push_back(ir::shape_of(operand)[0] == kOne ? Share() : Share{Share::Kind::own, grid});
  return passage;
}

}  // namespace

std::vector<std::int64_t> Grid::tokens_first(std::int64_t rank) const {
  std::vector<std::int64_t> order = {sample_axis};
  if (!is_flat()) order.push_back(token_axis);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (!llvm::is_contained(order, axis)) order.push_back(axis);
  }
  return order;
}

TensorType Grid::packed(TensorType type, Size count) const {
  type.shape[sample_axis] = kOne;
  type.shape[token_axis] = count * inner;
  return type;
}

std::optional<Passage> passage_through_scan(ir::OperatorCall call) {
  if (operators::of(call).axes != operators::axes::scan) return std::nullopt;
  const ir::Shape& shape = ir::shape_of(call.getResult(0));
  const Grid grid{0, 1, shape[1], shape[0]};
  Passage passage{.results = {grid}};
  const operators::AxisLabels labels = operators::axis_labels(call).value();
  for (const std::vector<int>& axes : labels.operands)
    passage.operands.push_back(axes[0] == labels.results[0][0] ? Share{Share::Kind::own, grid} : Share());
  return passage;
}

std::optional<Passage> passage_through(mlir::OpResult result, const Grid& grid) {
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(result.getOwner())) {
    const Split split = ir::split_of(collective);
    if (split && (split.axis == grid.sample_axis || split.axis == grid.token_axis)) return std::nullopt;
    return Passage{{{Share::Kind::own, grid}}, {grid}};
  }
  auto call = mlir::dyn_cast<ir::OperatorCall>(result.getOwner());
  if (!call) return std::nullopt;
  if (operators::of(call).axes == operators::axes::attention) return passage_through_batch(call, grid);
  if (!operators::has(call, operators::kReshapes)) return passage_by_labels(call, result, grid);
  const std::optional<Grid> earlier =
      before_reshaping(ir::shape_of(call.getOperand(0)), ir::shape_of(result), grid);
  return earlier ? std::optional(Passage{{{Share::Kind::own, *earlier}}, {grid}}) : std::nullopt;
}

}  // namespace baton::tokens
