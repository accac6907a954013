#pragma once

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

/// Finds the layers that exporters write as several nodes, and makes each one node again, for which ATen has
/// a faster kernel with less to keep for the backward pass.
void fuse_layers(Graph& graph);

}  // namespace baton::onnx_frontend
