#include "compiler/frontend/exported/meta_ties.h"

#include <set>

namespace baton::exported {

void restore_meta_ties(const Graph& graph, const std::map<Slot, std::string>& parameters,
                       std::map<std::string, ArchivedTensor>& tensors) {
  std::set<std::string> unread;
  for (const auto& [slot, name] : parameters) {
    if (tensors.at(name).is_meta) unread.insert(name);
  }
  for (const Slot slot : graph.read_slots()) {
    if (parameters.contains(slot)) unread.erase(parameters.at(slot));
  }
  for (const Node& node : graph.nodes) {
    for (const Operand& operand : node.operands) {
      if (!parameters.contains(operand.slot)) continue;
      const std::string& name = parameters.at(operand.slot);
      const std::string own =
          (node.place.module.empty() ? "" : node.place.module + ".") + name.substr(name.rfind('.') + 1);
      const ArchivedTensor& read = tensors.at(name);
      if (!read.is_meta || !unread.contains(own)) continue;
      const at::Tensor& listed = tensors.at(own).value;
      if (listed.sizes() != read.value.sizes() || listed.dtype() != read.value.dtype()) continue;
      tensors[own] = read;
      unread.erase(own);
    }
  }
}

}  // namespace baton::exported
