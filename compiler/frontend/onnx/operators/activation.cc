// Activation functions and the softmax family.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

Tensor hard_sigmoid(const Call& c) {
  const double alpha = c.real("alpha", 0.2);
  const double beta = c.real("beta", 0.5);
  if (static_cast<float>(alpha) == 1.0F / 6 && beta == 0.5) return at::hardsigmoid(c[0]);
  return (c[0] * alpha + beta).clamp(0, 1);
}

Tensor selu(const Call& c) {
  return at::elu(c[0], c.real("alpha", 1.6732632423543772), c.real("gamma", 1.0507009873554805));
}

Tensor shrink(const Call& c) {
  return at::where(c[0].abs() > c.real("lambd", 0.5), c[0] - c[0].sign() * c.real("bias", 0), 0);
}

Tensor swish(const Call& c) {
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? at::silu(c[0]) : c[0] * (c[0] * alpha).sigmoid();
}

Tensor softmax(const Tensor& x, std::int64_t axis) { return x.softmax(axis); }
Tensor log_softmax(const Tensor& x, std::int64_t axis) { return x.log_softmax(axis); }
Tensor hardmax(const Tensor& x, std::int64_t axis) {
  return at::zeros_like(x).scatter(axis, x.argmax(axis, /*keepdim=*/true), 1);
}

/// Before opset 13, all axes from `axis` on count as one.
template <Tensor (*function)(const Tensor&, std::int64_t)>
Tensor along_axis(const Call& c) {
  const std::int64_t axis = c.axis(c.opset < 13 ? 1 : -1);
  if (c.opset >= 13 || axis == c[0].dim() - 1) return function(c[0], axis);
  return function(c[0].flatten(axis), axis).view_as(c[0]);
}

}  // namespace

Handlers activation_handlers() {
  return {
      {"Celu", [](const Call& c) { return at::celu(c[0], c.real("alpha", 1)); }},
      {"Elu", [](const Call& c) { return at::elu(c[0], c.real("alpha", 1)); }},
      {"Gelu", [](const Call& c) { return at::gelu(c[0], c.text("approximate", "none")); }},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", [](const Call& c) { return at::hardswish(c[0]); }},
      {"Hardmax", along_axis<hardmax>},
      {"LeakyRelu", [](const Call& c) { return at::leaky_relu(c[0], c.real("alpha", 0.01)); }},
      {"LogSoftmax", along_axis<log_softmax>},
      {"Mish", [](const Call& c) { return at::mish(c[0]); }},
      {"PRelu", [](const Call& c) { return at::where(c[0] > 0, c[0], c[0] * c[1]); }},
      {"Relu", [](const Call& c) { return c[0].relu(); }},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", [](const Call& c) { return c[0].sigmoid(); }},
      {"Softmax", along_axis<softmax>},
      {"Softplus", [](const Call& c) { return at::softplus(c[0]); }},
      {"Softsign", [](const Call& c) { return c[0] / (c[0].abs() + 1); }},
      {"Swish", swish},
      {"Tanh", [](const Call& c) { return c[0].tanh(); }},
      {"ThresholdedRelu", [](const Call& c) { return at::threshold(c[0], c.real("alpha", 1), 0); }},
  };
}

}  // namespace baton::onnx_frontend
