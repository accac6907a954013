#pragma once

#include <filesystem>

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

/// Parses a file, resolves its names and inlines its functions. It keeps operators that have no handler.
Graph read_graph(const std::filesystem::path& file);

}  // namespace baton::onnx_frontend
