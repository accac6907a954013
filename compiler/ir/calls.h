#pragma once

#include "compiler/ir/dialect.h"

namespace baton::ir {

/// Gives an operation of one of Baton's own operators the attributes that stand for `arguments`.
void add_attributes(mlir::OperationState& state, llvm::StringRef callee, llvm::ArrayRef<Argument> arguments);

}  // namespace baton::ir
