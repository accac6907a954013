#include "compiler/operators/axis_labels.h"

#include "compiler/ir/arguments.h"

namespace baton::operators {
namespace {

using Labels = std::vector<int>;
using Result = std::optional<AxisLabels>;

std::int64_t rank_of(mlir::Value value) { return ir::is_tensor(value) ? ir::rank_of(value) : 0; }

template <typename Label>
AxisLabels label_each(ir::OperatorCall call, Label label) {
  AxisLabels labels;
  for (const mlir::Value operand : call.getOperands()) labels.operands.push_back(label(operand));
  for (const mlir::Value result : call.getResults()) labels.results.push_back(label(result));
  return labels;
}

std::int64_t highest_rank(ir::OperatorCall call) {
  std::int64_t rank = rank_of(call.getResult(0));
  for (const mlir::Value operand : call.getOperands()) rank = std::max(rank, rank_of(operand));
  return rank;
}

/// Axes line up from the right, and those in `mixed` have no label.
AxisLabels aligned(ir::OperatorCall call, const std::vector<std::int64_t>& mixed) {
  const std::int64_t rank = highest_rank(call);
  return label_each(call, [&](mlir::Value value) {
    Labels labels;
    for (std::int64_t axis = rank - rank_of(value); axis < rank; ++axis) {
      labels.push_back(llvm::is_contained(mixed, axis) ? kMixed : int(axis));
    }
    return labels;
  });
}

std::vector<std::int64_t> last_axes(ir::OperatorCall call, std::int64_t count) {
  const auto axes = llvm::seq(highest_rank(call) - count, highest_rank(call));
  return {axes.begin(), axes.end()};
}

/// The values of the highest rank have `axes`, and the others lack them.
AxisLabels with_and_without(ir::OperatorCall call, const std::vector<std::int64_t>& axes, bool reduces) {
  const std::int64_t rank = highest_rank(call);
  return label_each(call, [&](mlir::Value value) {
    Labels labels;
    const bool is_operand = value.getDefiningOp() != call;
    for (int axis = 0; axis < rank; ++axis) {
      if (!llvm::is_contained(axes, axis)) {
        labels.push_back(axis);
      } else if (rank_of(value) == rank) {
        labels.push_back(is_operand && reduces ? axis : kMixed);
      }
    }
    return labels;
  });
}

Result reduce_loss(ir::OperatorCall call, AxisLabels labels) {
  labels.sums = call.argument("reduction")->integer.fixed == kSum;
  return labels;
}

/// Only the first `count` axes are labelled, in the first `operands` operands and the first `results`
/// results.
AxisLabels leading(ir::OperatorCall call, std::int64_t count, int operands, int results) {
  AxisLabels labels = label_each(call, [](mlir::Value value) { return Labels(rank_of(value), kMixed); });
  const auto number = [&](Labels& each) { std::iota(each.begin(), each.begin() + count, 0); };
  std::ranges::for_each(labels.operands | std::views::take(operands), number);
  std::ranges::for_each(labels.results | std::views::take(results), number);
  return labels;
}

}  // namespace

namespace axes {

Result pointwise(ir::OperatorCall call) { return aligned(call, {}); }

Result along_axes(ir::OperatorCall call) {
  const Argument* axes = call.argument("dim") != nullptr ? call.argument("dim") : call.argument("dims");
  return aligned(call, axes_in(axes, highest_rank(call)));
}

Result on_matrices(ir::OperatorCall call) { return aligned(call, last_axes(call, 2)); }

Result layer_norm(ir::OperatorCall call) {
  return aligned(call, last_axes(call, std::ssize(call.argument("normalized_shape")->list)));
}

Result pad(ir::OperatorCall call) {
  const std::vector<Argument>& widths = call.arguments()[1].list;
  std::vector<std::int64_t> mixed;
  for (std::int64_t index = 0; index < std::ssize(widths); ++index) {
    if (widths[index] != ir::integer(0)) mixed.push_back(highest_rank(call) - 1 - (index / 2));
  }
  return aligned(call, mixed);
}

Result repeat(ir::OperatorCall call) {
  AxisLabels labels = aligned(call, {});
  const std::vector<Size>& source = ir::type_of(call.getOperand(0)).shape;
  for (const auto [size, label] : llvm::zip(source, labels.operands[0])) {
    if (size != Size{.fixed = 1} && call.argument("repeats")->list[label] != ir::integer(1)) {
      labels.results[0][label] = kMixed;
      label = kMixed;
    }
  }
  return labels;
}

Result adds_or_drops_axis(ir::OperatorCall call) {
  return with_and_without(call, axes_in(call.argument("dim"), highest_rank(call)), false);
}

Result reduction(ir::OperatorCall call) {
  if (call.getNumOperands() != 1) return std::nullopt;
  AxisLabels labels = with_and_without(call, axes_in(call.argument("dim"), highest_rank(call)), true);
  labels.sums = call.family() == "sum" || call.family() == "nansum";
  return labels;
}

Result permutation(ir::OperatorCall call) {
  AxisLabels labels = aligned(call, {});
  Labels& order = labels.results[0];
  const auto axis = [&](const Argument* argument) { return axes_in(argument, std::ssize(order)); };
  if (order.size() < 2) return labels;
  if (call.family() == "t") std::swap(order[0], order[1]);
  if (call.family() == "transpose")
    std::swap(order[axis(call.argument("dim0"))[0]], order[axis(call.argument("dim1"))[0]]);
  if (call.family() == "permute") llvm::copy(axis(call.argument("dims")), order.begin());
  return labels;
}

Result product(ir::OperatorCall call) {
  // 0 is the batch of matrices, 1 their rows, 2 their columns, and 3 is summed.
  const std::size_t first = call.getNumOperands() - 2;
  const std::int64_t left = rank_of(call.getOperand(first));
  const std::int64_t right = rank_of(call.getOperand(first + 1));
  AxisLabels labels{.operands = {{0, 1, 3}, {0, 3, 2}}, .results = {{0, 1, 2}}, .sums = true};
  if (left == 2) labels.operands = {{1, 3}, right == 2 ? Labels{3, 2} : Labels{3}};
  if (left == 2) labels.results = {right == 2 ? Labels{1, 2} : Labels{1}};
  if (left == 1) labels = {.operands = {{3}, {3}}, .results = {{}}, .sums = true};
  const Labels& result = labels.results[0];
  if (first == 1) {
    labels.operands.emplace(labels.operands.begin(), result.end() - rank_of(call.getOperand(0)),
                            result.end());
    labels.addend = 0;
  }
  return labels;
}

Result batch_first(ir::OperatorCall call) { return leading(call, 1, 1, 1); }

Result group_norm(ir::OperatorCall call) { return leading(call, 1, 1, 3); }

Result attention(ir::OperatorCall call) {
  const bool is_banded =
      call.operand("visible") || call.operand("query_groups") || call.operand("query_places");
  if (is_banded || ir::type_of(call.getOperand(0)).shape[1] != ir::type_of(call.getOperand(1)).shape[1])
    return std::nullopt;
  return leading(call, 2, 5, 2);
}

Result head_loss(ir::OperatorCall call) {
  AxisLabels labels = leading(call, 1, 1, 4);
  labels.operands.back() = {0};
  return labels;
}

/// The samples are the second axis of the inputs and outputs, and the first of the states.
Result recurrence(ir::OperatorCall call) {
  AxisLabels labels = label_each(call, [](mlir::Value value) { return Labels(rank_of(value), kMixed); });
  labels.operands[0][1] = labels.results[0][1] = labels.results[1][0] = 0;
  for (const char* state : {"hidden", "cell"}) {
    if (call.operand(state)) labels.operands[call.argument(state)->value][0] = 0;
  }
  return labels;
}

/// 0 is the sequences, and 1 the heads or the channels.
Result scan(ir::OperatorCall call) {
  const auto shares_heads = [&] {
    return ir::shape_of(call.operand("key"))[2] != ir::shape_of(call.getResult(0))[2];
  };
  const int heads = mlir::isa<ir::LinearAttentionOp>(call) && shares_heads() ? kMixed : 1;
  AxisLabels labels = label_each(call, [&](mlir::Value value) {
    Labels each = {0, kMixed, heads, kMixed};
    each.resize(rank_of(value));
    return each;
  });
  const auto relabel = [&](const char* name, const Labels& own) {
    if (call.operand(name)) labels.operands[call.argument(name)->value] = own;
  };
  for (const char* name : {"rate", "weight"}) relabel(name, {1, kMixed});
  relabel("bias", {1});
  for (const char* name : {"key", "query"}) {
    if (mlir::isa<ir::SelectiveScanOp>(call)) relabel(name, {0, kMixed, kMixed});
  }
  return labels;
}

/// Only the tokens have a label. Routed tokens come from other ranks too, so they are nobody's samples.
Result routing(ir::OperatorCall call) {
  if (mlir::isa<ir::RouteOp>(call)) return leading(call, 1, 1, 1);
  const bool dispatches = mlir::isa<ir::DispatchOp>(call);
  AxisLabels labels = leading(call, 1, dispatches ? 1 : 0, dispatches ? 0 : 1);
  labels.operands[1][0] = 0;
  return labels;
}

/// 0 is the columns of the result, and 1 is summed.
Result by_expert(ir::OperatorCall call) {
  if (mlir::isa<ir::ExpertRowsOp>(call))
    return AxisLabels{.operands = {{kMixed, 0}, {kMixed}}, .results = {{kMixed, 0}}};
  return AxisLabels{
      .operands = {{kMixed, 1}, {kMixed, 1, 0}, {kMixed}}, .results = {{kMixed, 0}}, .sums = true};
}

Result resampling(ir::OperatorCall call) { return leading(call, 2, 1, 1); }

Result pooling(ir::OperatorCall call) {
  return leading(call, rank_of(call.getOperand(0)) - (call.family().contains("3d") ? 3 : 2), 1, 2);
}

Result images(ir::OperatorCall call) {
  // Without a batch axis, these operators take the first one for channels, and some of them mix those.
  const std::int64_t least_rank = call.family() == "col2im" || call.family().contains("pool") ? 3 : 4;
  return rank_of(call.getOperand(0)) >= least_rank ? Result(leading(call, 1, 2, 2)) : std::nullopt;
}

Result batch_norm(ir::OperatorCall call) {
  AxisLabels labels = leading(call, 2, 1, 1);
  const Size channels = ir::type_of(call.getOperand(0)).shape[1];
  const auto label_channels = [&](mlir::ValueRange values, std::vector<Labels>& all) {
    for (const auto [value, each] : llvm::drop_begin(llvm::zip(values, all))) {
      if (rank_of(value) == 1 && ir::type_of(value).shape[0] == channels) each = {1};
    }
  };
  label_channels(call.getOperands(), labels.operands);
  label_channels(call.getResults(), labels.results);
  return labels;
}

Result convolution(ir::OperatorCall call) {
  constexpr int kFilters = 1;
  constexpr int kChannels = 2;
  AxisLabels labels = leading(call, 1, 1, 1);
  const Size groups = call.argument("groups")->integer;
  const bool is_plain = groups == Size{.fixed = 1};
  const bool is_depthwise = groups.is_fixed() && ir::type_of(call.getOperand(0)).shape[1] == groups &&
                            ir::type_of(call.getResult(0)).shape[1] == groups;
  if (!is_plain && !is_depthwise) return labels;
  labels.operands[0][1] = is_plain ? kChannels : kFilters;
  labels.operands[1][0] = labels.results[0][1] = kFilters;
  if (is_plain) labels.operands[1][1] = kChannels;
  if (is_plain && call.argument("transposed")->boolean)
    std::swap(labels.operands[1][0], labels.operands[1][1]);
  labels.sums = true;
  if (call.operand("bias")) {
    labels.operands[2] = {kFilters};
    labels.addend = 2;
  }
  return labels;
}

Result unfold(ir::OperatorCall call) {
  AxisLabels labels = label_each(call, [](mlir::Value value) { return Labels(rank_of(value), kMixed); });
  const std::int64_t rank = rank_of(call.getOperand(0));
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != axes_in(call.argument("dimension"), rank)[0])
      labels.operands[0][axis] = labels.results[0][axis] = axis;
  }
  return labels;
}

/// One side has a last axis that the other spreads along the diagonal of `dim1` and `dim2`.
Result diagonal(ir::OperatorCall call) {
  const std::int64_t rank = highest_rank(call);
  const std::array square = {axes_in(call.argument("dim1"), rank)[0],
                             axes_in(call.argument("dim2"), rank)[0]};
  AxisLabels labels = with_and_without(call, {square.begin(), square.end()}, false);
  for (auto* side : {&labels.operands, &labels.results}) {
    for (Labels& each : *side) {
      if (std::ssize(each) < rank) each.push_back(kMixed);
    }
  }
  return labels;
}

/// Linear algebra on a batch of matrices, whose results may have any further axes.
Result matrix_by_matrix(ir::OperatorCall call) {
  const std::int64_t rank = rank_of(call.getOperand(0));
  if (llvm::any_of(call.getOperands(), [&](mlir::Value each) { return rank_of(each) != rank; }))
    return std::nullopt;
  return label_each(call, [&](mlir::Value value) {
    Labels labels(rank_of(value), kMixed);
    std::iota(labels.begin(), labels.begin() + std::min(rank - 2, std::ssize(labels)), 0);
    return labels;
  });
}

/// From each of the first operand's vectors to each of the second's.
Result distances(ir::OperatorCall call) {
  AxisLabels labels = aligned(call, {});
  const int rank = int(highest_rank(call));
  labels.operands[0].back() = labels.operands[1].back() = kMixed;
  labels.operands[1].end()[-2] = rank - 1;
  return labels;
}

/// Each element of the first operand is looked for in all of the second.
Result searching(ir::OperatorCall call) {
  if (call.getNumOperands() != 2) return std::nullopt;
  AxisLabels labels = aligned(call, {});
  std::ranges::fill(labels.operands[1], kMixed);
  return labels;
}

/// One side has a last axis for the real and the imaginary part.
Result complex_view(ir::OperatorCall call) { return with_and_without(call, {highest_rank(call) - 1}, false); }

Result elementwise_loss(ir::OperatorCall call) { return reduce_loss(call, aligned(call, {})); }

Result class_loss(ir::OperatorCall call) {
  if (rank_of(call.getOperand(0)) < 2) return std::nullopt;
  AxisLabels labels = leading(call, 1, 2, 0);
  if (!labels.results[0].empty()) labels.results[0][0] = 0;
  return reduce_loss(call, labels);
}

}  // namespace axes

std::vector<std::int64_t> axes_in(const Argument* argument, std::int64_t rank) {
  const auto wrap = [&](const Argument& axis) {
    return axis.integer.fixed + (axis.integer.fixed < 0 ? rank : 0);
  };
  if (argument != nullptr && argument->kind == Argument::Kind::integer) return {wrap(*argument)};
  std::vector<std::int64_t> axes;
  if (argument != nullptr) std::ranges::transform(argument->list, std::back_inserter(axes), wrap);
  if (axes.empty()) llvm::append_range(axes, llvm::seq(rank));
  return axes;
}

}  // namespace baton::operators
