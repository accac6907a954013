#pragma once

#include "passes/tokens/liveness.h"

// Under context parallelism and sequence chunks, each live set is dealt out to parts of the sequences. What
// is not packed runs in every part, and the loss counts in one.
namespace baton::tokens {

/// Throws a UserError that names the flag, `op` and what it does.
[[noreturn]] void refuse_sequence_parts(mlir::Operation* op, std::string_view reason);

/// Throws a UserError unless most of the work is dealt out. Returns what the plan should say.
std::vector<std::string> check_sequence_parts(mlir::Block& step, const Liveness& liveness);

/// After packing, lets one part alone pass gradients back from the loss. `incomplete` has the values that
/// only the last sequence chunk has whole, each with what needs it. Throws a UserError if tokens depend on
/// one.
void count_loss_once(mlir::ModuleOp module, const llvm::MapVector<mlir::Value, mlir::Operation*>& incomplete);

double multiplications_of_a_sample(mlir::Operation* op);

}  // namespace baton::tokens
