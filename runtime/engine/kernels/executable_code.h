#pragma once

#include <memory>

#include "runtime/program/program.h"

namespace baton {

/// A copy in memory that can be executed. Null if there is no code, this CPU lacks its instructions, or the
/// system forbids generated code.
std::shared_ptr<char> executable_copy(const MachineCode& code);

}  // namespace baton
