#pragma once

#include "runtime/executor/operation.h"

namespace baton {

/// For a `random` instruction whose result has that type.
Operation random_operation(const Instruction& instruction, const TensorType& type, const Context& context);

}  // namespace baton
