#pragma once

#include <cstdint>
#include <vector>

#include "runtime/program/program.h"

namespace baton::codegen {

/// Finds the chains of `function` that are worth a kernel when it runs on `rows` rows, and moves the
/// instructions of each together. The fusions have no kernels yet.
std::vector<Fusion> fuse(Function& function, std::int64_t rows);

}  // namespace baton::codegen
