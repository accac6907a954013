#pragma once

#include "passes/positions/liveness.h"

namespace baton::positions {

/// Makes the operations run on their live sets, each as one row. All others get zeros at the positions that
/// are left out.
void pack(mlir::Block& step, const Liveness& liveness, Survey& survey);

}  // namespace baton::positions
