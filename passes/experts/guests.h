#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Gives each mixture a variable that counts its guests. Plans take that to be the rank's own choices, as it
/// is with even loads.
void count_guests(mlir::ModuleOp module);

namespace experts {

/// What stands for the guests until `count_guests`: those of one row, as a number. So the passes that follow
/// rows and positions see none among them.
Size provisional_guests(Size choices, mlir::ModuleOp module);

}  // namespace experts
}  // namespace baton
