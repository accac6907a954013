#pragma once

#include "runtime/engine/executor/operation.h"

namespace baton {

/// For the calls that move tokens to their experts and back. On a rank without samples, the operands that
/// would hold its own tokens are undefined.
Operation routing_operation(const Instruction& instruction, const Function& function, Context& context);

}  // namespace baton
