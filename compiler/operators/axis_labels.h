#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::operators {

/// An axis along which the operator mixes elements.
inline constexpr int kMixed = -1;

/// A label for each axis of a call's operands and results, as in einsum. Position i of a labelled axis of a
/// result depends only on position i of the operands' axes with that label, which may also broadcast.
struct AxisLabels {
  std::vector<std::vector<int>> operands;
  std::vector<std::vector<int>> results;
  /// The results are sums over the labels that they lack.
  bool sums = false;
  /// An operand that is added to each sum once, as a bias is.
  std::optional<unsigned> addend;
  /// An operand that only counts along a labelled axis, as the `arange` of `x[arange(n), y]` does.
  std::optional<unsigned> counter;
};

// The rules that the table of operators names. Each gives nothing for a call that mixes all its elements.
namespace axes {

std::optional<AxisLabels> adds_or_drops_axis(ir::OperatorCall call);
std::optional<AxisLabels> along_axes(ir::OperatorCall call);
std::optional<AxisLabels> attention(ir::OperatorCall call);
std::optional<AxisLabels> batch_first(ir::OperatorCall call);
std::optional<AxisLabels> batch_norm(ir::OperatorCall call);
std::optional<AxisLabels> by_expert(ir::OperatorCall call);
std::optional<AxisLabels> class_loss(ir::OperatorCall call);
std::optional<AxisLabels> complex_view(ir::OperatorCall call);
std::optional<AxisLabels> convolution(ir::OperatorCall call);
std::optional<AxisLabels> diagonal(ir::OperatorCall call);
std::optional<AxisLabels> distances(ir::OperatorCall call);
std::optional<AxisLabels> elementwise_loss(ir::OperatorCall call);
std::optional<AxisLabels> group_norm(ir::OperatorCall call);
std::optional<AxisLabels> head_loss(ir::OperatorCall call);
std::optional<AxisLabels> images(ir::OperatorCall call);
std::optional<AxisLabels> indexing(ir::OperatorCall call);
std::optional<AxisLabels> layer_norm(ir::OperatorCall call);
std::optional<AxisLabels> matrix_by_matrix(ir::OperatorCall call);
std::optional<AxisLabels> on_matrices(ir::OperatorCall call);
std::optional<AxisLabels> pad(ir::OperatorCall call);
std::optional<AxisLabels> permutation(ir::OperatorCall call);
std::optional<AxisLabels> pointwise(ir::OperatorCall call);
std::optional<AxisLabels> pooling(ir::OperatorCall call);
std::optional<AxisLabels> product(ir::OperatorCall call);
std::optional<AxisLabels> recurrence(ir::OperatorCall call);
std::optional<AxisLabels> reduction(ir::OperatorCall call);
std::optional<AxisLabels> repeat(ir::OperatorCall call);
std::optional<AxisLabels> resampling(ir::OperatorCall call);
std::optional<AxisLabels> routing(ir::OperatorCall call);
std::optional<AxisLabels> scan(ir::OperatorCall call);
std::optional<AxisLabels> searching(ir::OperatorCall call);
std::optional<AxisLabels> unfold(ir::OperatorCall call);

}  // namespace axes

/// The values of a loss's argument `reduction`.
enum Reduction : std::uint8_t { kNoReduction, kMean, kSum };

/// Whether its elements are 0, 1, 2 and so on.
bool counts_from_zero(mlir::Value value);

/// The axes that an argument such as `dim` names, from 0. None, or an empty list, is all of them.
std::vector<std::int64_t> axes_in(const Argument* argument, std::int64_t rank);

}  // namespace baton::operators
