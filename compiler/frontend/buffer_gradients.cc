#include "compiler/frontend/buffer_gradients.h"

#include <torch/csrc/autograd/function.h>

#include "runtime/base/error/user_error.h"

namespace baton {

void refuse_gradients_through_buffers(const Model& model, const std::vector<ModelOutput>& outputs) {
  using torch::autograd::Node;
  std::map<const Node*, std::string> buffers;
  for (const ModelWeight& weight : model.weights()) {
    if (weight.role == WeightRole::buffer && weight.value.grad_fn())
      buffers[weight.value.grad_fn().get()] = weight.name;
  }
  if (buffers.empty()) return;
  std::vector<const Node*> open;
  open.reserve(outputs.size());
  for (const ModelOutput& output : outputs) open.push_back(output.value.grad_fn().get());
  for (std::set<const Node*> seen = {nullptr}; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    if (!seen.insert(node).second) continue;
    if (buffers.contains(node)) {
      throw UserError(
          fmt::format(
              "the model writes a value with a gradient into the buffer {}, and then uses the buffer; "
              "torch.jit.trace drops a torch.no_grad() around such a write",
              buffers[node]),
          "detach() the value, or export the model with torch.export");
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) open.push_back(edge.function.get());
  }
}

}  // namespace baton
