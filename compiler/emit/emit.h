#pragma once

#include <map>
#include <string>

#include "compiler/ir/dialect.h"
#include "runtime/program/program.h"

namespace baton {

struct Emitted {
  /// Complete but for its device and its limits on a batch's samples.
  Program program;
  /// The weights of the program that the model does not have, by name. They live as long as the module.
  std::map<std::string, ir::ConstantOp> constants;
};

/// For a module whose chunks have been outlined.
Emitted emit_program(mlir::ModuleOp module);

}  // namespace baton
