#include "passes/sharding/pieces.h"

#include <numeric>
#include <set>

#include "compiler/ir/arguments.h"
#include "compiler/operators/table.h"

namespace baton::sharding {
namespace {

using Segments = std::vector<std::int64_t>;

/// More segments than this are no fused weight.
constexpr std::int64_t kMostSegments = 64;

Size size_of(mlir::Value value, std::int64_t axis) { return ir::type_of(value).shape.at(axis); }

std::int64_t axis_of(ir::OperatorCall call) {
  return operators::axes_in(call.argument("dim"), ir::rank_of(call.getOperand(0)))[0];
}

/// Repeats the segments over `length`, or takes that as one. Nothing if it cannot be divided evenly.
std::optional<Segments> laid_over(std::int64_t length, const Split& like) {
  if (length % like.parts != 0) return std::nullopt;
  if (length % like.period() != 0) return Segments{length};
  if (length / like.period() > kMostSegments) return std::nullopt;
  Segments segments;
  for (; length > 0; length -= like.period()) llvm::append_range(segments, like.segments);
  return segments;
}

std::optional<Flow> by_segments(ir::OperatorCall call, mlir::Value value, const Split& split) {
  const std::vector<Piece> pieces = pieces_of(call, split.axis);
  if (pieces.empty()) return std::nullopt;
  const bool joins = operators::has(call, operators::kConcatenates);
  const mlir::Value whole = joins ? call.getResult(0) : call.getOperand(0);
  const std::int64_t length = size_of(whole, split.axis).fixed;
  Segments ends = value == whole ? Segments() : cuts_along(call, split.axis);
  ends.push_back(length);
  Segments segments;
  std::int64_t done = 0;
  for (const std::int64_t end : ends) {
    const std::optional<Segments> more = laid_over(end - std::exchange(done, end), split);
    if (!more || split.is_padded()) return std::nullopt;
    llvm::append_range(segments, *more);
  }
  Segments starts(segments.size() + 1);
  std::partial_sum(segments.begin(), segments.end(), starts.begin() + 1);
  std::vector<Placement> of_pieces;
  for (const Piece& piece : pieces) {
    const auto first = std::ranges::find(starts, piece.first);
    const auto end = std::ranges::find(starts, piece.first + piece.length);
    if (first == starts.end() || end == starts.end()) return std::nullopt;
    of_pieces.push_back(Placement::of(make_split(
        split.axis, {segments.begin() + (first - starts.begin()), segments.begin() + (end - starts.begin())},
        split.parts)));
  }
  const std::vector<Placement> of_whole = {Placement::of(make_split(split.axis, segments, split.parts))};
  return Flow{.operands = joins ? of_pieces : of_whole, .results = joins ? of_whole : of_pieces};
}

/// Where the parts are not counted yet, all must hold whole periods, as in `cat([a, b])` and `chunk(2)` along
/// the samples.
std::optional<Flow> by_periods(ir::OperatorCall call, const Placement& placement) {
  const std::int64_t rank = ir::rank_of(call.getOperand(0));
  if (!operators::has(call, operators::kTiles) &&
      (!operators::has(call, operators::kSlices | operators::kConcatenates) ||
       axis_of(call) != placement.axis))
    return std::nullopt;
  if (call.argument("step") != nullptr && (!divided(call.argument("start")->integer, placement.period()) ||
                                           *call.argument("step") != ir::integer(1)))
    return std::nullopt;
  const auto holds_periods = [&](mlir::Value value) {
    if (ir::rank_of(value) != rank) return false;
    const Size periods = divided(size_of(value, placement.axis), placement.period()).value_or(Size());
    return !periods.has_samples() && periods.at(0) > 0;
  };
  if (!llvm::all_of(call.getOperands(), holds_periods) || !llvm::all_of(call.getResults(), holds_periods))
    return std::nullopt;
  return Flow{std::vector(call.getNumOperands(), placement), std::vector(call.getNumResults(), placement)};
}

}  // namespace

std::vector<Piece> pieces_of(ir::OperatorCall call, std::int64_t axis) {
  if (!operators::has(call, operators::kSlices | operators::kConcatenates) || axis_of(call) != axis)
    return {};
  const bool joins = operators::has(call, operators::kConcatenates);
  const mlir::Value whole = joins ? call.getResult(0) : call.getOperand(0);
  if (!size_of(whole, axis).is_fixed() || !std::ranges::all_of(call.arguments(), ir::is_fixed)) return {};
  std::int64_t first = 0;
  if (call.argument("step") != nullptr) {
    if (*call.argument("step") != ir::integer(1)) return {};
    first = call.argument("start")->integer.fixed;
    if (first < 0) first = std::max<std::int64_t>(0, first + size_of(whole, axis).fixed);
  }
  std::vector<Piece> pieces;
  for (const mlir::Value each :
       joins ? mlir::ValueRange(call.getOperands()) : mlir::ValueRange(call.getResults())) {
    if (ir::rank_of(each) != ir::rank_of(whole) || size_of(each, axis).fixed == 0) return {};
    pieces.push_back({each, first, size_of(each, axis).fixed});
    first += pieces.back().length;
  }
  return pieces;
}

std::vector<std::int64_t> cuts_along(ir::OperatorCall call, std::int64_t axis) {
  std::set<std::int64_t> cuts;
  for (const Piece& piece : pieces_of(call, axis)) cuts.insert({piece.first, piece.first + piece.length});
  if (cuts.empty()) return {};
  cuts.erase(0);
  cuts.erase(
      size_of(operators::has(call, operators::kConcatenates) ? call.getResult(0) : call.getOperand(0), axis)
          .fixed);
  return {cuts.begin(), cuts.end()};
}

std::optional<Flow> follow_pieces(ir::OperatorCall call, mlir::Value value, const Placement& placement) {
  if (call.getNumOperands() == 0) return std::nullopt;
  const Split split = placement.split();
  return split ? by_segments(call, value, split) : by_periods(call, placement);
}

}  // namespace baton::sharding
