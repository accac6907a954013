#pragma once

#include "compiler/ir/dialect.h"
#include "passes/sharding/placement.h"

// The rules for calls that cut or join tensors along the very axis that is sharded.

namespace baton::sharding {

struct Piece {
  mlir::Value value;
  std::int64_t first = 0;
  std::int64_t length = 0;
};

/// The results of a `slice` or a `split`, or the operands of a `cat`. None unless the call is one along
/// `axis`, with fixed sizes.
std::vector<Piece> pieces_of(ir::OperatorCall call, std::int64_t axis);

/// The positions at which those pieces meet each other or the rest.
std::vector<std::int64_t> cuts_along(ir::OperatorCall call, std::int64_t axis);

/// As `follow`. Each piece must be a run of the whole's segments.
std::optional<Flow> follow_pieces(ir::OperatorCall call, mlir::Value value, const Placement& placement);

}  // namespace baton::sharding
