#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/program/quantization.h"
#include "runtime/program/types.h"

// What the compiler and the runtime agree on about GPUs, beyond the program itself.

namespace baton {

/// A send keeps its tensor until it is waited for, which is when this many later ones go to the same peer.
inline constexpr int kMostOpenSends = 4;

inline constexpr std::string_view kFlashAttention = "baton::flash_attention";
inline constexpr std::string_view kFlashAttentionBackward = "baton::flash_attention_backward";
inline constexpr std::int64_t kWidestFlashHead = 256;

/// The float32 scores that attention without a fused kernel makes at once, unless one sample has more.
inline constexpr std::int64_t kMostAttentionScores = 1 << 26;

/// A random number in a generated kernel reads four integers for each row: the step's state, the operation's
/// number, the row's number in the batch, and the place of its first column in that row.
inline constexpr int kRandomOperands = 4;

/// The logits of a head that exist at once, and what the sides of such a block are multiples of.
inline constexpr std::int64_t kMostHeadLogits = 1 << 27;
inline constexpr std::int64_t kHeadAlignment = 64;
/// Its kernels count the classes in float32.
inline constexpr std::int64_t kMostHeadClasses = (1 << 24) - kHeadAlignment;

/// Like `baton::head_loss`, but its third result is the loss's gradient by all logits, in their type.
inline constexpr std::string_view kKeepingHeadLoss = "baton::head_loss.keeping";

inline bool is_head_loss(std::string_view name) {
  return name == "baton::head_loss" || name == kKeepingHeadLoss;
}

inline std::int64_t head_block_side(std::int64_t other_side) {
  return std::max<std::int64_t>(1, kMostHeadLogits / std::max<std::int64_t>(1, other_side) / kHeadAlignment) *
         kHeadAlignment;
}

// The kernels that stand for no fusion. passes/codegen/step_kernels.cc lists their operands.

inline std::string head_kernel_name(bool forward, DType scores) {
  return (forward ? "head_forward_" : "head_backward_") + std::string(name_of(scores));
}

inline std::string decoding_kernel_name(const Quantization& quantization, DType result) {
  return "decode_" + std::string(name_of(quantization.format)) + "x" + std::to_string(quantization.group) +
         "_" + std::string(name_of(quantization.decoded)) + "_" + std::string(name_of(result));
}

/// The elements that a thread of an update takes at once, where the tensors allow it.
inline constexpr int kUpdateLanes = 4;

/// `moments` is 0 or 1 for SGD, and 2 for Adam. Unless `computed` is float32, it also writes that copy.
inline std::string update_kernel_name(int moments, DType computed, int lanes) {
  return "update" + std::to_string(moments) + "_" + std::string(name_of(computed)) + "x" +
         std::to_string(lanes);
}

/// The places in the float32 vector that an update kernel takes its factors from.
enum class UpdateFactor : std::uint8_t {
  gradient_decay,
  value_factor,
  step_size,
  /// SGD's momentum, or one less Adam's first beta.
  first_rate,
  second_rate,
  beta2,
  deviation_factor,
  eps,
};
inline constexpr int kUpdateFactors = static_cast<int>(UpdateFactor::eps) + 1;

}  // namespace baton
