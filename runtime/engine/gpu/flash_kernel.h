#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>

// One launch of flash attention. On a CPU, plain arithmetic that keeps to the same rules stands in.

namespace baton {

struct FlashCall {
  /// Where the sequences start among the tokens, and their end, as int32. Undefined for a batch of equal
  /// rows.
  at::Tensor query_starts;
  at::Tensor key_starts;
  /// No sequence has more queries or keys.
  std::int64_t longest = 0;
  /// How far a key may lie from its query, where a sequence's last query lies at its last key. -1 is any way.
  std::int64_t behind = -1;
  std::int64_t ahead = -1;
  double scale = 1;
  double dropout = 0;
  std::uint64_t seed = 0;
  /// cuDNN may take it instead. That compiles a kernel for each shape.
  bool allows_cudnn = false;
};

/// The query, the key and the value, as [B, L, H, D], or with starts as [tokens, H, D]. D is a multiple of 8.
using FlashOperands = std::array<at::Tensor, 3>;

/// Gives the output, and the logsumexp as [B, H, L] or [H, tokens].
std::array<at::Tensor, 2> flash_forward(const FlashCall& call, const FlashOperands& operands);
FlashOperands flash_backward(const FlashCall& call, const FlashOperands& operands, const at::Tensor& any_grad,
                             const at::Tensor& any_out, const at::Tensor& logsumexp);

std::array<at::Tensor, 2> emulated_flash_forward(const FlashCall& call, const FlashOperands& operands);
FlashOperands emulated_flash_backward(const FlashCall& call, const FlashOperands& operands,
                                      const at::Tensor& grad, const at::Tensor& out,
                                      const at::Tensor& logsumexp);

}  // namespace baton
