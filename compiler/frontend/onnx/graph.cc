#include "compiler/frontend/onnx/graph.h"

#include <fmt/ranges.h>

namespace baton::onnx_frontend {

void for_each_node(Body& body, const std::function<void(Node&)>& visit) {
  for (Node& node : body.nodes) {
    visit(node);
    for (Body& nested : node.bodies) for_each_node(nested, visit);
  }
}

std::vector<int> count_uses(Graph& graph) {
  std::vector<int> uses(graph.slot_count);
  const auto count = [&](const std::vector<Slot>& slots) {
    for (const Slot slot : slots) {
      if (slot != no_slot) ++uses[slot];
    }
  };
  count(graph.body.outputs);
  for_each_node(graph.body, [&](const Node& node) {
    count(node.inputs);
    for (const Body& nested : node.bodies) count(nested.outputs);
  });
  return uses;
}

std::vector<Stored*> stored_by_slot(Graph& graph) {
  std::vector<Stored*> stored(graph.slot_count);
  for (Stored& tensor : graph.stored) stored[tensor.slot] = &tensor;
  return stored;
}

std::string some_of(const Texts& names) {
  constexpr std::size_t most = 4;
  if (names.size() <= most) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.begin(), names.begin() + most, ", "),
                     names.size() - most);
}

}  // namespace baton::onnx_frontend
