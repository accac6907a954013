#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::samples {

/// Where a call's operands and results keep their samples, if they have any.
struct Flow {
  std::vector<std::optional<SampleAxis>> operands;
  std::vector<std::optional<SampleAxis>> results;
  /// The results without samples are sums over them.
  bool sums = false;
  /// An operand that must count the samples at hand, not those of the whole batch.
  std::optional<unsigned> counter;
};

/// How samples go through a call, given that `value`, an operand or a result, keeps `samples` of them along
/// `layout`. Nothing if the call mixes them, or is not known to keep them apart.
std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, SampleAxis layout, std::int64_t samples);

/// The same for a call that joins or cuts tensors along the axis of their samples, as `cat([a, b])` and
/// `chunk(2)` do.
std::optional<Flow> follow_along_samples(ir::OperatorCall call, SampleAxis layout);

/// The layout in which the samples are outermost. Nothing unless exactly one size is a multiple of `n`.
std::optional<SampleAxis> plain_layout(const TensorType& type);

bool has_layout(const TensorType& type, SampleAxis layout);

}  // namespace baton::samples
