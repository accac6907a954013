#pragma once

#include <ATen/ATen.h>

#include <array>
#include <functional>

// `baton::head_loss` is a linear layer and the cross entropy of each of its rows, a block of classes at a
// time. It gives the losses, their gradients by the hidden rows, each row's logsumexp, and its likeliest
// class.

namespace baton {

/// As `ignore_index`: the call stands for a `gather` of log-probabilities, so its targets are no labels.
inline constexpr std::int64_t kPicksAnyClass = INT32_MIN;

struct Head {
  /// [T, K], [V, K] and [V]. The bias may be undefined.
  at::Tensor hidden;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor target;
  std::int64_t ignore_index = 0;
  bool uses_own_matmul = true;
};

std::array<at::Tensor, 4> head_loss_in_blocks(const Head& head);

/// Is given the gradient of the weight's rows from `first` on.
using RowSink = std::function<void(std::int64_t first, const at::Tensor& rows)>;

/// Returns the bias's gradient, if there is a bias.
at::Tensor head_gradients(const Head& head, const at::Tensor& grad, const at::Tensor& logsumexp,
                          const RowSink& sink);

}  // namespace baton
