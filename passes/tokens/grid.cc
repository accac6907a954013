#include "passes/tokens/grid.h"

#include "compiler/ir/mesh.h"
#include "compiler/operators/table.h"
#include "passes/sharding/rules.h"

namespace baton::tokens {
namespace {

using sharding::Flow;
using sharding::Placement;

/// A call's flows along the two axes of a grid.
struct Flows {
  Flow samples;
  Flow tokens;
};

std::optional<Flows> follow(ir::OperatorCall call, mlir::OpResult result, const Grid& grid) {
  const Size of_a_sample = grid.is_flat() ? grid.length * grid.inner : kOne;
  std::optional<Flow> samples =
      sharding::follow(call, result, Placement::along(grid.sample_axis, grid.sequences, of_a_sample));
  if (!samples) return std::nullopt;
  std::optional<Flow> tokens =
      sharding::follow(call, result, Placement::along(grid.token_axis, grid.length, grid.inner));
  return tokens ? std::optional(Flows{std::move(*samples), std::move(*tokens)}) : std::nullopt;
}

/// Nothing where an axis holds more than a grid can say, so that the tokens could not be packed along it.
std::optional<Grid> grid_of(mlir::Value value, const Placement& samples, const Placement& tokens) {
  const ir::Shape& shape = ir::shape_of(value);
  const bool fits =
      shape[samples.axis] == samples.period() &&
      (samples.axis == tokens.axis ? samples.inner() == tokens.period()
                                   : samples.inner() == kOne && shape[tokens.axis] == tokens.period());
  if (!fits) return std::nullopt;
  return Grid{samples.axis, tokens.axis, tokens.parts, samples.parts, tokens.inner()};
}

std::optional<Passage> passage_through_reshape(ir::OperatorCall call, const Flows& flows, const Grid& grid) {
  const std::optional<Grid> earlier =
      grid_of(call.getOperand(0), flows.samples.operands[0], flows.tokens.operands[0]);
  if (!earlier || (grid.token_axis < grid.sample_axis && earlier->inner != grid.inner)) return std::nullopt;
  return Passage{{{Share::Kind::own, *earlier}}, {grid}};
}

std::optional<Passage> passage_by_labels(ir::OperatorCall call, const Flows& flows, const Grid& grid) {
  const auto rule = operators::of(call).axes;
  // The tokens are then whole images, as in the slots of a vision tower.
  const bool keeps_batch = grid.is_flat() && grid.token_axis == 0 && rule == operators::axes::convolution;
  if (flows.samples.counter || flows.tokens.counter ||
      (operators::has(call, operators::kNamesSizes | operators::kMixesTokens) && !keeps_batch))
    return std::nullopt;
  const bool broadcasts = rule == nullptr || rule == operators::axes::pointwise;
  bool fits = true;
  const auto share_of = [&](const Placement& samples, const Placement& tokens) -> Share {
    if (samples.is_sharded() && tokens.is_sharded())
      return {Share::Kind::own, {samples.axis, tokens.axis, grid.length, grid.sequences, grid.inner}};
    if (!samples.is_sharded() && !tokens.is_sharded()) return {};
    fits = fits && broadcasts && grid.inner == kOne;
    return {samples.is_sharded() ? Share::Kind::by_sample : Share::Kind::by_token, grid};
  };
  Passage passage;
  for (const auto& [samples, tokens] : llvm::zip_equal(flows.samples.operands, flows.tokens.operands))
    passage.operands.push_back(share_of(samples, tokens));
  for (const auto& [each, samples, tokens] :
       llvm::zip_equal(call.getResults(), flows.samples.results, flows.tokens.results)) {
    const Share share = share_of(samples, tokens);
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
  const std::optional<Flows> flows = follow(call, result, grid);
  if (!flows) return std::nullopt;
  return operators::has(call, operators::kReshapes) ? passage_through_reshape(call, *flows, grid)
                                                    : passage_by_labels(call, *flows, grid);
}

}  // namespace baton::tokens
