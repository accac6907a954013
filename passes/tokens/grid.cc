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
  const std::optional<std::int64_t> samples = axis_of(samples_lead ? before : before_second, grid.sequences);
  const std::optional<std::int64_t> tokens = axis_of(samples_lead ? before_second : before, grid.length);
  if (samples && tokens) return Grid{*samples, *tokens, grid.length, grid.sequences};
  const std::optional<std::int64_t> both = axis_of(before, grid.tokens());
  if (both && samples_lead && before_second == before * grid.sequences)
    return Grid{*both, *both, grid.length, grid.sequences};
  return std::nullopt;
}

std::optional<Passage> passage_by_labels(ir::OperatorCall call, mlir::OpResult result, const Grid& grid) {
  const std::optional<operators::AxisLabels> labels = operators::axis_labels(call);
  if (!labels || labels->counter || operators::has(call, operators::kNamesSizes | operators::kMixesTokens))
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
    if (samples && tokens) return {Share::Kind::own, {*samples, *tokens, grid.length, grid.sequences}};
    if (!samples && !tokens) return {};
    fits = fits && broadcasts;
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
  type.shape[token_axis] = count;
  return type;
}

std::optional<Passage> passage_through(mlir::OpResult result, const Grid& grid) {
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(result.getOwner())) {
    const Split split = ir::split_of(collective);
    if (split && (split.axis == grid.sample_axis || split.axis == grid.token_axis)) return std::nullopt;
    return Passage{{{Share::Kind::own, grid}}, {grid}};
  }
  auto call = mlir::dyn_cast<ir::OperatorCall>(result.getOwner());
  if (!call) return std::nullopt;
  if (!operators::has(call, operators::kReshapes)) return passage_by_labels(call, result, grid);
  const std::optional<Grid> earlier =
      before_reshaping(ir::shape_of(call.getOperand(0)), ir::shape_of(result), grid);
  return earlier ? std::optional(Passage{{{Share::Kind::own, *earlier}}, {grid}}) : std::nullopt;
}

}  // namespace baton::tokens
