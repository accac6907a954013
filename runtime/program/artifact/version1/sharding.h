#pragma once

#include "runtime/program/program.h"

namespace baton::version1 {

/// Version 1 only names the mode of sharding. This adds the weights' units, and the instructions that move
/// them.
void expand_sharding(Program& program);

}  // namespace baton::version1
