#include "compiler/frontend/onnx/loading.h"

#include <fmt/format.h>

#include "compiler/frontend/onnx/exporter_notes.h"
#include "compiler/frontend/onnx/graph_reader.h"
#include "compiler/frontend/onnx/interpreter.h"
#include "compiler/frontend/onnx/module_paths.h"
#include "compiler/frontend/onnx/weight_names.h"
#include "compiler/frontend/provenance/unsupported.h"
#include "runtime/base/error/user_error.h"

namespace baton::onnx_frontend {
namespace {

void refuse_unsupported(Graph& graph, const std::filesystem::path& file) {
  UnsupportedOperators unsupported;
  std::string help =
      "export the model with torch.export, or without these; docs/onnx.md lists what Baton runs";
  for_each_node(graph.body, [&](const Node& node) {
    if (node.handler != nullptr || is_control_flow(node.op)) return;
    unsupported.add(node.op, node.place);
    if (node.op.find("uantizeLinear") != std::string::npos)
      help = "a quantized model cannot be trained: use its float version";
    if (node.op.find(" of opset ") != std::string::npos)
      help = "raise the file's opset with onnx.version_converter.convert_version";
  });
  unsupported.refuse(file, help);
}

/// Nested graphs may use the same name for different tensors.
void number_repeated_names(Graph& graph) {
  std::map<std::string, int> counts;
  for (Stored& tensor : graph.stored) {
    if (tensor.superseded) continue;
    if (const int count = ++counts[tensor.name]; count > 1) tensor.name += fmt::format("#{}", count);
  }
}

}  // namespace

LoadedGraph load_graph(const std::filesystem::path& file) {
  try {
    LoadedGraph loaded{.graph = read_graph(file)};
    Graph& graph = loaded.graph;
    name_modules(graph);
    refuse_unsupported(graph, file);
    restore_training_behaviour(graph);
    restore_weight_names(graph);
    number_repeated_names(graph);
    loaded.decisions = decide_roles(graph);
    return loaded;
  } catch (const UserError&) {
    throw;
  } catch (const std::exception& error) {
    throw UserError(fmt::format("cannot read {} as an ONNX model: {}", file.string(), message_of(error)),
                    "export or download it again");
  }
}

}  // namespace baton::onnx_frontend
