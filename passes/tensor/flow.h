#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::tensor {

/// How the operands and results of a call are split, if each rank runs it on its own parts.
struct Flow {
  enum class Kind : std::uint8_t {
    plain,
    /// The results are terms of a sum over the ranks.
    sum,
    /// An embedding whose table is split by its entries.
    lookup,
    /// A `_log_softmax` along the split axis.
    softmax,
    /// A classification loss whose classes are split.
    class_loss,
  };

  Kind kind = Kind::plain;
  std::vector<Split> operands;
  std::vector<Split> results;
  /// The operand that is added to a sum once.
  std::optional<unsigned> addend;
};

/// Given the split of `value`, an operand or a result. Nothing if the call needs all of that axis, or is not
/// known not to.
std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Split& split);

/// The positions at which a `slice` or a `split` cuts that axis of its operand. None for any other call.
std::vector<std::int64_t> cuts_along(ir::OperatorCall call, std::int64_t axis);

/// With the fewest segments that say the same.
Split make_split(std::int64_t axis, std::vector<std::int64_t> segments, int parts);

/// Makes the arguments that name sizes agree with the parts. The call's types must still be the whole ones.
void shrink_arguments(ir::OperatorCall call, const Flow& flow);

}  // namespace baton::tensor
