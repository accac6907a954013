#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "runtime/engine/kernels/buffer.h"
#include "runtime/engine/kernels/simd.h"

namespace baton {

/// Sums `Count` terms down the columns of a matrix. `add(sums, row, column, count)` adds one vector of each.
/// A few rows are summed as floats and those sums as doubles, so that long columns lose nothing.
template <std::size_t Count, class Add>
std::array<std::vector<double>, Count> column_sums(std::int64_t rows, std::int64_t columns, const Add& add) {
  using Doubles = double __attribute__((ext_vector_type(simd::lanes)));
  const std::int64_t chunk = columns > 64 ? 8 : 32;
  const std::int64_t chunks = divide_up(rows, chunk);
  const std::int64_t width = round_up(columns, simd::lanes);
  const std::int64_t parts = std::min<std::int64_t>(thread_count(), chunks);
  std::vector<double> partial(parts * Count * width);
  simd::for_items(parts, rows * columns / parts, [=, all = partial.data()](std::int64_t part) BATON_INLINE {
    const std::int64_t end = std::min(rows, chunks * (part + 1) / parts * chunk);
    for (std::int64_t first = chunks * part / parts * chunk; first < end; first += chunk) {
      const std::int64_t last = std::min(end, first + chunk);
      simd::for_vectors(0, columns, [&](std::int64_t column, std::int64_t count) BATON_INLINE {
        simd::Floats sums[Count] = {};
        for (std::int64_t row = first; row < last; ++row) add(sums, row, column, count);
        for (std::size_t term = 0; term < Count; ++term) {
          double* place = all + (((part * Count) + term) * width) + column;
          Doubles total;
          __builtin_memcpy(&total, place, sizeof total);
          total += __builtin_convertvector(sums[term], Doubles);
          __builtin_memcpy(place, &total, sizeof total);
        }
      });
    }
  });
  std::array<std::vector<double>, Count> totals;
  for (std::size_t term = 0; term < Count; ++term) {
    totals[term].resize(columns);
    for (std::int64_t part = 0; part < parts; ++part) {
      const double* sums = partial.data() + (((part * Count) + term) * width);
      for (std::int64_t column = 0; column < columns; ++column) totals[term][column] += sums[column];
    }
  }
  return totals;
}

}  // namespace baton
