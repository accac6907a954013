#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Gives each mixture a variable that counts its routed tokens. Plans take that to be the rank's own choices,
/// as it is with even loads.
void count_routed_tokens(mlir::ModuleOp module);

namespace experts {

/// What stands for the routed tokens until `count_routed_tokens`: those of one sample, as a number. So the
/// passes that follow samples and tokens see none among them.
Size provisional_routed_tokens(Size choices, mlir::ModuleOp module);

}  // namespace experts
}  // namespace baton
