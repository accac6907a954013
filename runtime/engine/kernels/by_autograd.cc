#include "runtime/engine/kernels/by_autograd.h"

#include <torch/csrc/autograd/autograd.h>

namespace baton {

std::vector<at::Tensor> gradients_by_autograd(
    const std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>& forward,
    std::vector<at::Tensor> operands, const std::vector<at::Tensor>& grads) {
  const c10::impl::ForceDispatchKeyGuard with_autograd(c10::default_included_set, c10::default_excluded_set);
  const at::AutoGradMode with_gradients(true);
  std::vector<at::Tensor> leaves;
  for (at::Tensor& operand : operands) {
    if (operand.defined()) leaves.push_back(operand = operand.detach().requires_grad_());
  }
  const std::vector<at::Tensor> results = forward(operands);
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (std::size_t index = 0; index < grads.size(); ++index) {
    if (!grads[index].defined()) continue;
    roots.push_back(results[index]);
    seeds.push_back(grads[index]);
  }
  const std::vector<at::Tensor> found = torch::autograd::grad(roots, leaves, seeds);
  auto next = found.begin();
  for (at::Tensor& operand : operands) {
    if (operand.defined()) operand = *next++;
  }
  return operands;
}

}  // namespace baton
