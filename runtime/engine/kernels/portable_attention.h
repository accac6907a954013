#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

// `baton::attention` and its backward as plain arithmetic, for any device.

namespace baton {

at::Tensor attention_probabilities(const at::Tensor& query, const at::Tensor& key, const at::Tensor& mask,
                                   bool causal, double scale);

std::tuple<at::Tensor, at::Tensor> portable_attention(const at::Tensor& query, const at::Tensor& key,
                                                      const at::Tensor& value,
                                                      const std::optional<at::Tensor>& mask, bool causal,
                                                      double scale);

std::tuple<at::Tensor, at::Tensor, at::Tensor> portable_attention_backward(
    const at::Tensor& grad, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, const at::Tensor& out, const at::Tensor& logsumexp, bool causal,
    double scale);

}  // namespace baton
