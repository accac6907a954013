#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Computes a call on constants now, where that pays. Returns the operation that now gives its result.
mlir::Operation* fold(ir::AtenOp call);

}  // namespace baton
