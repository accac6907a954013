#pragma once

#include <vector>

#include "runtime/engine/optim/update_function.h"
#include "runtime/program/program.h"

namespace baton {

/// What updates each trained weight of a program. All ranks have the same.
struct OptimizerDefinition {
  struct Choice {
    int function = 0;
    int group = 0;

    auto operator<=>(const Choice&) const = default;
  };

  /// Throws a UserError if a traced optimizer lacks a trained weight.
  OptimizerDefinition(const Program& program, const UpdateOptions& options);

  const UpdateFunction& function_of(int weight) const { return functions.at(choices.at(weight).function); }

  std::vector<UpdateFunction> functions;
  std::vector<Hyperparameters> groups;
  /// By weight.
  std::map<int, Choice> choices;
};

}  // namespace baton
