#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

#include "runtime/program/function.h"

namespace baton::codegen {

inline constexpr llvm::StringLiteral kRowFunction = "row";

/// A function over one row of each input and output, as memrefs of rank 1 or 0. It has one `linalg.generic`
/// for each level of reductions and one for the outputs; what several of them need, each computes again.
mlir::OwningOpRef<mlir::ModuleOp> to_linalg(mlir::MLIRContext& context, const Function& function,
                                            const Fusion& fusion);

}  // namespace baton::codegen
