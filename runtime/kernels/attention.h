#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <tuple>

namespace baton {

/// The operands of `baton::attention`. The mask may be undefined.
struct Attention {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor mask;
  bool causal = false;
  double scale = 1;

  /// Whether the kernels below take these operands.
  bool is_plain() const;
};

std::tuple<at::Tensor, at::Tensor> tiled_attention(const Attention& attention);

/// Where the query, key and value are the parts of one tensor, their gradients lie in the same way, so that
/// joining them again needs no copy.
std::array<at::Tensor, 3> tiled_attention_backward(const Attention& attention, const at::Tensor& grad);

}  // namespace baton
