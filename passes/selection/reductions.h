#pragma once

#include "passes/selection/selected_axes.h"

namespace baton::selection {

/// Makes a call that works across the `mixed` axes of its operands leave out what is not selected. `mixed`
/// has a list for each operand, and `count` is the traced number of elements that each result is made from.
/// Returns false for a call that has no such rule.
bool leave_out_others(ir::OperatorCall call, const std::vector<std::vector<Axis>>& mixed, Size count,
                      SelectedAxes& axes);

}  // namespace baton::selection
