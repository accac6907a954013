#pragma once

#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// The part of the forward phase that one of a step's two forward passes runs.
struct ForwardPass {
  /// What the totals' terms depend on, or without totals what the whole region does.
  static ForwardPass first(const Program& program);
  /// All but what only the whole region needs, such as a reference model.
  static ForwardPass second(const Program& program);

  std::vector<bool> slots;
  /// By function and instruction.
  std::vector<std::vector<bool>> instructions;
};

/// Whether the whole region runs before the forward phase, and so needs a forward pass of its own.
bool gathers_in_first_pass(const Program& program);

}  // namespace baton
