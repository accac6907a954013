#pragma once

#include "compiler/ir/dialect.h"

namespace baton::heads {

/// Whether one sample has `least` elements in it, or the batch four times as many, on all tensor ranks
/// together.
bool is_large(mlir::Value logits, std::int64_t least);

/// Whether it only chooses or rearranges whole rows of its first operand.
bool moves_rows(ir::OperatorCall call);

/// Does to `rows`, which may be of another width and type, what such a call does to its first operand.
mlir::Value move_rows(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value rows);

/// Whether its `dim` is the last axis of its first operand, and no other.
bool works_along_rows(ir::OperatorCall call);

}  // namespace baton::heads
