#pragma once

#include "runtime/engine/gpu/flash_layout.h"

// `baton::flash_attention` and its backward, on operands of the shape [B, H, L, D].

namespace baton {

struct Flash {
  const Attention& attention;
  const FlashLayout& layout;
  double dropout = 0;
  std::uint64_t seed = 0;
  bool allows_cudnn = false;
};

/// Gives the output and the logsumexp. A query that sees no key gets zeros.
std::array<at::Tensor, 2> flash_attention(const Flash& flash);

std::array<at::Tensor, 3> flash_attention_backward(const Flash& flash, const at::Tensor& grad,
                                                   const at::Tensor& out, const at::Tensor& logsumexp);

}  // namespace baton
