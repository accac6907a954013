#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/engine/kernels/attention_rows.h"
#include "runtime/engine/kernels/buffer.h"
#include "runtime/engine/kernels/simd.h"

// One head's tokens as attention's matmuls read them: in words, each of which is a float, or two bf16
// numbers that are neighbours along the axis that the matmul sums over.

namespace baton {

/// Some tokens of one head, in a float32 or bf16 tensor of the shape [B, H, L, D] with dense rows.
class HeadView {
 public:
  HeadView(const at::Tensor& tensor, const Tokens& tokens, std::int64_t head);

  HeadView part(std::int64_t first, std::int64_t most) const;
  std::int64_t count() const { return count_; }
  std::int64_t depth() const { return depth_; }

  /// Zeros beyond the tokens and the depth.
  BATON_INLINE simd::Floats load(std::int64_t token, std::int64_t column) const {
    if (token >= count_ || column >= depth_) return {};
    const std::int64_t place = (token * stride_) + column;
    return is_narrow_ ? simd::load(static_cast<const simd::Narrow*>(data_) + place, depth_ - column)
                      : simd::load(static_cast<const float*>(data_) + place, depth_ - column);
  }
  BATON_INLINE void store(std::int64_t token, std::int64_t column, simd::Floats values) const {
    const std::int64_t place = (token * stride_) + column;
    is_narrow_ ? simd::store(static_cast<simd::Narrow*>(data_) + place, values, depth_ - column)
               : simd::store(static_cast<float*>(data_) + place, values, depth_ - column);
  }

  /// From floats with a row for each token, or with a column for each.
  void store_rows(const float* rows, std::int64_t stride) const;
  void store_columns(const float* columns, std::int64_t stride) const;

 private:
  void* data_;
  bool is_narrow_;
  std::int64_t stride_;
  std::int64_t count_;
  std::int64_t depth_;
};

constexpr std::int64_t words_for(std::int64_t numbers, bool in_pairs) {
  return in_pairs ? (numbers + 1) / 2 : numbers;
}

/// The nearest bf16 is then the upper half. Ties go away from zero, which takes one instruction.
BATON_INLINE inline simd::Words rounded_bits(simd::Floats values) {
  return __builtin_bit_cast(simd::Words, values) + 0x8000U;
}

BATON_INLINE inline simd::Floats pairs_of(simd::Floats first, simd::Floats second) {
  return __builtin_bit_cast(simd::Floats,
                            (rounded_bits(first) >> 16U) | (rounded_bits(second) & 0xFFFF0000U));
}

/// As neighbours in a row of words.
BATON_INLINE inline void store_as_pairs(float* row, std::int64_t column, simd::Floats values) {
  simd::store_exactly(row + (column / 2), __builtin_convertvector(rounded_bits(values) >> 16U,
                                                                  simd::Vector<simd::Narrow, simd::lanes>));
}

class HeadPanels {
 public:
  HeadPanels(std::int64_t most_tokens, std::int64_t depth, bool in_pairs);

  /// Zeros follow, up to a whole vector of tokens.
  void fill(const HeadView& head);
  /// Writes a row for each word of the depth, with a column for each token.
  void transpose_into(float* columns, std::int64_t stride) const;

  /// Of the rows in both forms. It keeps them out of each other's sets in the cache.
  std::int64_t stride() const { return stride_; }
  /// For a sum over the depth.
  const float* by_token(std::int64_t token) const { return by_token_.data() + (token * stride_); }
  /// For a sum over the tokens, from an even one on.
  const float* by_depth(std::int64_t token) const {
    return in_pairs_ ? by_depth_.data() + (token / 2 * stride_) : by_token(token);
  }

 private:
  std::int64_t depth_;
  bool in_pairs_;
  std::int64_t stride_;
  std::int64_t tokens_ = 0;
  Buffer by_token_;
  Buffer by_depth_;
};

}  // namespace baton
