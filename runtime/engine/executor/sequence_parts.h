#pragma once

#include "runtime/engine/executor/operation.h"

namespace baton {

/// A collective along the context axis: among the ranks that share a micro-batch, and with the sequence
/// chunks before this one.
Operation context_operation(const Instruction& instruction, const Function& function, Context& context);

}  // namespace baton
