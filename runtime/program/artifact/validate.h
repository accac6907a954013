#pragma once

#include "runtime/program/program.h"

namespace baton {

/// Throws Malformed unless every index, name, enumeration and size in the program is one that the
/// runtime can use without checking it again.
void validate(const Program& program);
/// For the terms of a size, before any arithmetic on them.
void validate(const std::vector<SizeTerm>& terms);

}  // namespace baton
