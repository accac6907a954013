#pragma once

#include <algorithm>

#include "runtime/engine/kernels/simd.h"

namespace baton::simd {

/// Adds the sum of each of `count` vectors to its element of `sums`.
BATON_INLINE inline void add_row_sums(const float* vectors, std::int64_t count, float* sums) {
  for_vectors(0, count, [&](std::int64_t first, std::int64_t rows) BATON_INLINE {
    Floats tree[lanes];
#pragma unroll
    for (int row = 0; row < lanes; ++row)
      tree[row] = row < rows ? load(vectors + ((first + row) * lanes)) : Floats{};
#pragma unroll
    for (std::int64_t pairs = lanes / 2; pairs > 0; pairs /= 2) {
#pragma unroll
      for (std::int64_t pair = 0; pair < pairs; ++pair) {
        const Floats x = tree[2 * pair];
        const Floats y = tree[(2 * pair) + 1];
        tree[pair] =
            __builtin_shufflevector(x, y, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30) +
            __builtin_shufflevector(x, y, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
      }
    }
    store(sums + first, load(sums + first, rows) + tree[0], rows);
  });
}

}  // namespace baton::simd
