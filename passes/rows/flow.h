#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::rows {

/// Where a call's operands and results keep their rows, if they have any.
struct Flow {
  std::vector<std::optional<RowAxis>> operands;
  std::vector<std::optional<RowAxis>> results;
  /// The results without rows are sums over them.
  bool sums = false;
  /// An operand that must count the rows at hand, not those of the whole batch.
  std::optional<unsigned> counter;
};

/// How rows go through a call, given that `value`, an operand or a result, keeps `rows` of them along
/// `layout`. Nothing if the call mixes them, or is not known to keep them apart.
std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, RowAxis layout, std::int64_t rows);

/// The same for a call that joins or cuts tensors along the axis of their rows, as `cat([a, b])` and
/// `chunk(2)` do.
std::optional<Flow> follow_along_rows(ir::OperatorCall call, RowAxis layout);

/// The layout in which the rows are outermost. Nothing unless exactly one size is a multiple of `n`.
std::optional<RowAxis> plain_layout(const TensorType& type);

bool has_layout(const TensorType& type, RowAxis layout);

}  // namespace baton::rows
