#pragma once

#include <string_view>

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

// PyTorch's default exporter leaves notes on the graph and on each node. They keep what ONNX cannot say.

std::vector<DeclaredState> declared_state(std::string_view graph_signature);
Place noted_place(std::string_view name_scopes, std::string_view stack_trace);
SourceCall noted_call(std::string_view fx_node);

/// Puts back what the exporter drops although training needs it: batch norm's training mode, an embedding's
/// padding row, label smoothing and `detach`.
void restore_training_behaviour(Graph& graph);

/// The buffers that `forward` changes. ONNX keeps only the changes of batch norm.
Texts lost_updates(const Graph& graph);

}  // namespace baton::onnx_frontend
