#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::rows {

/// An axis along which the operator mixes elements.
inline constexpr int kMixed = -1;

/// A label for each axis of a call's operands and results, as in einsum. Position i of a labelled axis of a
/// result depends only on position i of the operands' axes with that label, which may also broadcast.
struct AxisLabels {
  std::vector<std::vector<int>> operands;
  std::vector<std::vector<int>> results;
  /// The results are sums over the labels that they lack.
  bool sums = false;
  /// An operand that only counts along a labelled axis, as the `arange` of `x[arange(n), y]` does.
  std::optional<unsigned> counter;
};

/// Nothing for an operator that is not known here, which is then taken to mix all its elements.
std::optional<AxisLabels> axis_labels(ir::AtenOp call);

/// The values of a loss's argument `reduction`.
enum Reduction : std::uint8_t { kNoReduction, kMean, kSum };

bool is_elementwise_loss(ir::AtenOp call);

/// The axes that an argument such as `dim` names, from 0. None, or an empty list, is all of them.
std::vector<std::int64_t> axes_in(const Argument* argument, std::int64_t rank);

}  // namespace baton::rows
