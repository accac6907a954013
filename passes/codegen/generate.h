#pragma once

#include <string>

#include "compiler/ir/dialect.h"

namespace baton {

/// Compiles the fusions of `module` into `program`, which was emitted from it, and numbers their kernels in
/// both. Returns a listing.
std::string generate_kernels(mlir::ModuleOp module, Program& program, InstructionSet instructions);

/// The same for GPUs, with the kernels of the blocked losses and the updates.
std::string generate_gpu_kernels(mlir::ModuleOp module, Program& program);

}  // namespace baton
