#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

#include "runtime/engine/kernels/band.h"

// The operators of the `baton::` namespace, for what ATen has only in forms that depend on the device or
// that change their operands. These functions call through the dispatcher, so the tracer sees them.

namespace baton {

/// Gives the output [B, H, L, D] and the logsumexp [B, H, L]. `mask` is added to the scores, and
/// broadcasts to [B, H, L, S]. A row that is masked wholly gives zeros.
std::tuple<at::Tensor, at::Tensor> attention(const at::Tensor& query, const at::Tensor& key,
                                             const at::Tensor& value, const std::optional<at::Tensor>& mask,
                                             bool causal, double scale);

/// Gives the gradients of the query, the key and the value.
std::tuple<at::Tensor, at::Tensor, at::Tensor> attention_backward(
    const at::Tensor& grad, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, const at::Tensor& out, const at::Tensor& logsumexp, bool causal,
    double scale);

/// Batch norm in training mode. Gives the output, the mean, the inverse standard deviation, and the new
/// running mean and variance, which have the shape [0] where there are no old ones.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> batch_norm(
    const at::Tensor& input, const std::optional<at::Tensor>& weight, const std::optional<at::Tensor>& bias,
    const std::optional<at::Tensor>& running_mean, const std::optional<at::Tensor>& running_var,
    double momentum, double eps);

}  // namespace baton
