#pragma once

#include <ATen/core/Tensor.h>

// Element-wise float32 kernels. Operands are dense and lie alike. One that nothing else holds is overwritten.

namespace baton::pointwise {

at::Tensor add(const at::Tensor& first, const at::Tensor& second);
at::Tensor multiply(const at::Tensor& first, const at::Tensor& second);
at::Tensor relu(const at::Tensor& input);
at::Tensor threshold_backward(const at::Tensor& grad, const at::Tensor& input, float threshold);
at::Tensor gelu(const at::Tensor& input, bool with_tanh);
at::Tensor gelu_backward(const at::Tensor& grad, const at::Tensor& input, bool with_tanh);

/// `sum += part`, or `sum = part`.
void accumulate(const at::Tensor& sum, const at::Tensor& part, bool keep_sum);

}  // namespace baton::pointwise
