#pragma once

#include "passes/rows/axis_labels.h"

namespace baton::rows {

/// The labels of the operators that look elements up by tensors of indices. Nothing for any other.
std::optional<AxisLabels> indexing_labels(ir::AtenOp call);

}  // namespace baton::rows
