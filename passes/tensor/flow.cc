#include "passes/tensor/flow.h"

#include <numeric>

#include "compiler/ir/arguments.h"
#include "compiler/operators/table.h"

namespace baton::tensor {
namespace {

using Segments = std::vector<std::int64_t>;

/// More segments than this are no fused weight.
constexpr std::int64_t kMostSegments = 64;

Size size_of(mlir::Value value, std::int64_t axis) { return ir::type_of(value).shape.at(axis); }

std::int64_t axis_of(ir::OperatorCall call) {
  return operators::axes_in(call.argument("dim"), ir::rank_of(call.getOperand(0)))[0];
}

Flow all_whole(ir::OperatorCall call) {
  return {.operands = std::vector<Split>(call.getNumOperands()),
          .results = std::vector<Split>(call.getNumResults())};
}

/// A reshape keeps the order of the elements, so each chunk must be whole positions of one axis again.
Split reshaped(const TensorType& from, const Split& split, const TensorType& to) {
  const auto is_mixed = [](Size size) { return size.per_sample != 0 && size.fixed != 0; };
  if (std::ranges::any_of(from.shape, is_mixed) || std::ranges::any_of(to.shape, is_mixed) ||
      from.elements(1) == 0)
    return {};
  const auto stride_of = [](const TensorType& type, std::int64_t axis) {
    return product_of(std::span(type.shape).subspan(axis + 1));
  };
  const Size stride = stride_of(from, split.axis);
  for (std::int64_t axis = 0; axis < std::ssize(to.shape); ++axis) {
    const Size new_stride = stride_of(to, axis);
    if (!divided(to.shape[axis] * new_stride, split.period() * stride)) continue;
    if (new_stride == stride && to.shape[axis] == from.shape[split.axis])
      return {axis, split.segments, split.parts};
    Segments segments;
    for (const std::int64_t segment : split.segments) {
      const std::optional<Size> chunk = divided(segment * stride, split.parts * new_stride);
      if (chunk && chunk->is_fixed()) segments.push_back(chunk->fixed * split.parts);
    }
    if (segments.size() == split.segments.size() && !split.is_padded()) return {axis, segments, split.parts};
  }
  return {};
}

std::optional<Flow> follow_reshape(ir::OperatorCall call, mlir::Value value, const Split& split) {
  const bool forwards = value == call.getOperand(0);
  const Split other =
      reshaped(ir::type_of(value), split, ir::type_of(forwards ? call.getResult(0) : call.getOperand(0)));
  if (!other) return std::nullopt;
  return Flow{.operands = {forwards ? split : other}, .results = {forwards ? other : split}};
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

struct Piece {
  mlir::Value value;
  std::int64_t first = 0;
  std::int64_t length = 0;
};

/// The results of a `slice` or a `split`, or the operands of a `cat`. None unless the call is one along
/// `axis`.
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

/// Each piece must be a run of the whole's segments.
std::optional<Flow> follow_pieces(ir::OperatorCall call, const std::vector<Piece>& pieces, mlir::Value value,
                                  const Split& split) {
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
  std::vector<Split> splits;
  for (const Piece& piece : pieces) {
    const auto first = std::ranges::find(starts, piece.first);
    const auto end = std::ranges::find(starts, piece.first + piece.length);
    if (first == starts.end() || end == starts.end()) return std::nullopt;
    splits.push_back(make_split(
        split.axis, {segments.begin() + (first - starts.begin()), segments.begin() + (end - starts.begin())},
        split.parts));
  }
  const std::vector<Split> of_whole = {make_split(split.axis, segments, split.parts)};
  return Flow{.operands = joins ? splits : of_whole, .results = joins ? of_whole : splits};
}

/// The calls whose first operand may be split along an axis that they mix.
std::optional<Flow> follow_vocabulary(ir::OperatorCall call, mlir::Value value, const Split& split) {
  if (call.getNumOperands() == 0 || value != call.getOperand(0) ||
      size_of(value, split.axis) != Size{.fixed = split.segments[0]})
    return std::nullopt;
  Flow flow = all_whole(call);
  flow.operands[0] = split;
  if (operators::has(call, operators::kEmbedding) && split.axis == 0 &&
      !call.argument("scale_grad_by_freq")->boolean) {
    flow.kind = Flow::Kind::lookup;
  } else if (operators::has(call, operators::kLogSoftmax) && split.axis == axis_of(call)) {
    flow.kind = Flow::Kind::softmax;
    flow.results[0] = split;
  } else if (operators::has(call, operators::kNllLoss) && split.axis == 1 &&
             *call.argument("reduction") != ir::integer(operators::kMean) && call.getResult(1).use_empty()) {
    flow.kind = Flow::Kind::class_loss;
    if (call.operand("weight")) flow.operands[2] = {0, split.segments, split.parts};
  } else {
    return std::nullopt;
  }
  return flow;
}

bool bears_padding(ir::OperatorCall call) {
  const auto is_plain_number = [&](const Argument* number) {
    return call.getNumOperands() == 1 && number != nullptr && number->kind != Argument::Kind::value;
  };
  return operators::of(call).has(operators::kBearsPadding) ||
         (operators::has(call, operators::kScales) && is_plain_number(call.argument("other")));
}

bool adds_plainly(ir::OperatorCall call) {
  return std::ranges::all_of(std::array{"alpha", "beta"}, [&](const char* name) {
    return call.argument(name) == nullptr || *call.argument(name) == ir::integer(1) ||
           *call.argument(name) == ir::real(1);
  });
}

std::optional<Flow> follow_labels(ir::OperatorCall call, mlir::Value value, const Split& split) {
  const operators::Operator& traits = operators::of(call);
  const std::optional<operators::AxisLabels> labels = operators::axis_labels(call);
  if (!labels || traits.has(operators::kNamesSizes) || traits.axes == operators::axes::routing)
    return std::nullopt;
  const int label =
      (value.getDefiningOp() == call
           ? labels->results[mlir::cast<mlir::OpResult>(value).getResultNumber()]
           : labels->operands[llvm::find(call.getOperands(), value) - call.getOperands().begin()])
          .at(split.axis);
  // Batch norm's first label only says that a micro-batch may have statistics of its own.
  if (label == operators::kMixed || (traits.axes == operators::axes::batch_norm && label == 0) ||
      (labels->counter && llvm::is_contained(labels->operands[*labels->counter], label)))
    return std::nullopt;

  bool fits = true;
  const auto locate = [&](mlir::Value each, const std::vector<int>& axes, bool may_broadcast) -> Split {
    const std::int64_t axis = std::ranges::find(axes, label) - axes.begin();
    if (axis == std::ssize(axes) || (may_broadcast && size_of(each, axis) == Size{.fixed = 1})) return {};
    fits = fits && size_of(each, axis) == size_of(value, split.axis);
    return {axis, split.segments, split.parts};
  };
  Flow flow;
  for (const auto& [each, axes] : llvm::zip_equal(call.getOperands(), labels->operands))
    flow.operands.push_back(locate(each, axes, !traits.has(operators::kNoBroadcast)));
  for (const auto& [each, axes] : llvm::zip_equal(call.getResults(), labels->results)) {
    flow.results.push_back(locate(each, axes, false));
    const bool matters = each != call.getResult(0) && !each.use_empty() && ir::type_of(each).elements(1) > 0;
    fits = fits && (flow.results.back() || !matters);
  }
  if (!flow.results[0]) {
    fits = fits && labels->sums &&
           (!labels->addend || (ir::rank_of(call.getResult(0)) > 1 && adds_plainly(call)));
    flow.kind = Flow::Kind::sum;
    flow.addend = labels->addend;
  }
  // A sum would give the padding a gradient.
  if (split.is_padded())
    fits = fits && flow.kind == Flow::Kind::plain &&
           (traits.axes == operators::axes::product || bears_padding(call));
  return fits ? std::optional(flow) : std::nullopt;
}

}  // namespace

Split make_split(std::int64_t axis, Segments segments, int parts) {
  for (std::size_t period = 1; period < segments.size(); ++period) {
    if (segments.size() % period == 0 &&
        std::ranges::equal(std::span(segments).subspan(period),
                           std::span(segments).first(segments.size() - period)))
      segments.resize(period);
  }
  return {axis, std::move(segments), parts};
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

std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Split& split) {
  if (operators::has(call, operators::kReshapes)) return follow_reshape(call, value, split);
  if (call.getNumOperands() == 0) return std::nullopt;
  if (const std::vector<Piece> pieces = pieces_of(call, split.axis); !pieces.empty())
    return follow_pieces(call, pieces, value, split);
  std::optional<Flow> flow = follow_vocabulary(call, value, split);
  return flow ? flow : follow_labels(call, value, split);
}

void shrink_arguments(ir::OperatorCall call, const Flow& flow) {
  const Split& split = flow.results[0];
  if (!split) return;
  const std::vector<Size> shape = split.part_of(ir::type_of(call.getResult(0))).shape;
  const std::vector<Piece> pieces = pieces_of(call, split.axis);
  operators::restate_shape(call, shape);
  const auto cuts_by = [&](const char* name) { return !pieces.empty() && call.argument(name) != nullptr; };
  if (operators::has(call, operators::kTiles) && !flow.operands[0]) {
    Argument repeats = *call.argument("repeats");
    repeats.list[split.axis] = ir::integer(shape[split.axis]);
    call.set_argument("repeats", repeats);
  } else if (operators::of(call).axes == operators::axes::convolution && split.axis == 1 &&
             flow.operands[0]) {
    call.set_argument("groups", ir::integer(shape[1]));
  } else if (cuts_by("step")) {
    call.set_argument("start", ir::integer(pieces[0].first / split.parts));
    call.set_argument("end", ir::integer((pieces[0].first + pieces[0].length) / split.parts));
  } else if (cuts_by("split_size")) {
    call.set_argument("split_size", ir::integer(shape[split.axis]));
  } else if (cuts_by("split_sizes")) {
    std::vector<Size> lengths;
    lengths.reserve(pieces.size());
    for (const Piece& piece : pieces) lengths.push_back({.fixed = piece.length / split.parts});
    call.set_argument("split_sizes", ir::sizes(lengths));
  }
}

}  // namespace baton::tensor
