#pragma once

#include "compiler/ir/dialect.h"

namespace baton::experts {

bool is_grouped_mm(ir::OperatorCall call);

/// If `sort` orders the choices of a layer of experts, puts a mixture in that layer's place. Either way it
/// leaves dead code.
void raise_sorted_layer(ir::OperatorCall sort);

}  // namespace baton::experts
