#pragma once

#include "runtime/program/program.h"

namespace baton {

/// Throws Malformed unless every index, name, enumeration and size in the program is one that the
/// runtime can use without checking it again.
void validate(const Program& program);

}  // namespace baton
