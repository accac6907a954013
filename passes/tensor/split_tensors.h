#pragma once

#include <llvm/ADT/StringRef.h>

namespace mlir {
class ModuleOp;
}

namespace baton {

/// On a parameter: why it stays whole, or why it is split on its own and not in a region.
inline constexpr llvm::StringLiteral kSplitReason = "baton.why";
/// On the module: the activations between regions are split along the sequence.
inline constexpr llvm::StringLiteral kSplitSequence = "baton.split_sequence";

/// Makes the step function, before it is differentiated, that of each of `tensor_parallel` ranks that split
/// its weights.
///
/// A *region* starts at the outputs of some weights and ends in sums over the inputs of others, as
/// attention's heads and an MLP's width do. It costs one all-reduce each way. A large weight in no region is
/// split on its own. Whatever is not understood stays whole, which is slower but never wrong.
void split_tensors(mlir::ModuleOp module, int tensor_parallel);

/// Of the parameters' elements.
double split_share(mlir::ModuleOp module);

}  // namespace baton
