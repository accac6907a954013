#pragma once

#include <string>

#include "runtime/program/program.h"

namespace baton {

/// Gives the program's functions their fusions, and the program their kernels. Returns a listing of both.
std::string generate_kernels(Program& program, InstructionSet instructions);

}  // namespace baton
