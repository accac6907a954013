#pragma once

#include <cstdint>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// What becomes of an instruction in a call without samples.
enum class Idle : std::uint8_t {
  skips,
  /// Other replicas wait for it.
  joins,
  /// It may be work on their tokens, and runs if it has all its operands.
  hosts,
};

/// One for each instruction.
std::vector<Idle> idle_duties(const Function& function, const Program& program);

}  // namespace baton
