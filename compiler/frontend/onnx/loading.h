#pragma once

#include <filesystem>

#include "compiler/frontend/onnx/graph.h"
#include "compiler/frontend/onnx/weight_roles.h"

namespace baton::onnx_frontend {

struct LoadedGraph {
  Graph graph;
  /// One for each of `graph.stored`. The tensors that are not constants have names of their own.
  std::vector<Decision> decisions;
};

/// Reads a file and works out its modules and its weights. All that is wrong with the file is a UserError.
LoadedGraph load_graph(const std::filesystem::path& file);

}  // namespace baton::onnx_frontend
