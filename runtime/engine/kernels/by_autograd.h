#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace baton {

/// Runs `forward` again under autograd, so that only its operands are kept between the passes. `grads` has
/// one for each result. Undefined operands and gradients are passed over.
std::vector<at::Tensor> gradients_by_autograd(
    const std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>& forward,
    std::vector<at::Tensor> operands, const std::vector<at::Tensor>& grads);

}  // namespace baton
