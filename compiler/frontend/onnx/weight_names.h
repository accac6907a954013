#pragma once

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

/// Undoes what PyTorch's exporters do to the names and shapes of weights, as far as the file shows it, and
/// notes the rest. Throws a UserError where the exporter has made one weight of two.
void restore_weight_names(Graph& graph);

}  // namespace baton::onnx_frontend
