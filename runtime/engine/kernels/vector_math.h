#pragma once

#include <cstdint>

#include "runtime/engine/kernels/simd.h"

// Functions of whole vectors. All of them pass NaNs on.

namespace baton::simd {

BATON_INLINE inline float sum_of(Floats x) {
  const auto eight = x.lo + x.hi;
  const auto four = eight.lo + eight.hi;
  const auto two = four.lo + four.hi;
  return two.x + two.y;
}

/// `x` with `filler` in the lanes from `count` on.
BATON_INLINE inline Floats padded(Floats x, std::int64_t count, float filler) {
  if (count >= lanes) return x;
  return lane_numbers() < static_cast<int>(count) ? x : Floats(filler);
}

/// e^x for x <= 0, within two units in the last place. Results below the normal floats are 0.
BATON_INLINE inline Floats exp_of_negative(Floats x) {
  constexpr float rounder = 12582912;  // 1.5 * 2^23: adding it leaves an integer in the low bits.
  const Floats shifted = (x * 1.44269504F) + rounder;
  const Floats exponent = shifted - rounder;
  const Floats rest = (x - (exponent * 0.693359375F)) + (exponent * 2.12194440e-4F);
  Floats series = 1.0F / 5040;
  for (const float factor : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = (series * rest) + factor;
  }
  const auto power = __builtin_bit_cast(Floats, (__builtin_bit_cast(Words, shifted) + 127U) << 23U);
  return x < -87.0F ? Floats{} : series * power;
}

/// Transposes 16 vectors in place.
BATON_INLINE inline void transpose(Floats (&rows)[lanes]) {
#pragma unroll
  for (int round = 0; round < 4; ++round) {
    Floats zipped[lanes];
#pragma unroll
    for (int row = 0; row < lanes / 2; ++row) {
      const Floats x = rows[row];
      const Floats y = rows[row + (lanes / 2)];
      zipped[2 * row] = __builtin_shufflevector(x, y, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      zipped[(2 * row) + 1] =
          __builtin_shufflevector(x, y, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
#pragma unroll
    for (int row = 0; row < lanes; ++row) rows[row] = zipped[row];
  }
}

/// Reads a matrix with dense rows, and calls `put(column, row, vector, count)` with `count` elements of
/// that column from that row on. The vector's other lanes are zero.
template <class Element, class Put>
BATON_INLINE inline void for_columns(const Element* from, std::int64_t stride, std::int64_t rows,
                                     std::int64_t columns, const Put& put) {
  for_vectors(0, rows, [&](std::int64_t row, std::int64_t height) BATON_INLINE {
    for_vectors(0, columns, [&](std::int64_t column, std::int64_t width) BATON_INLINE {
      Floats block[lanes];
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        block[i] = i < height ? load(from + ((row + i) * stride) + column, width) : Floats{};
      }
      transpose(block);
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        if (i < width) put(column + i, row, block[i], height);
      }
    });
  });
}

}  // namespace baton::simd
