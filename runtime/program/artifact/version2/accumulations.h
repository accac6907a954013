#pragma once

#include "runtime/program/program.h"

namespace baton::version2 {

/// Up to version 2, the runtime chose which gradients their makers add up.
void mark_fused_accumulations(Program& program);

}  // namespace baton::version2
