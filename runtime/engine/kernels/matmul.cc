#include "runtime/engine/kernels/matmul.h"

#include <algorithm>
#include <array>

#include "runtime/engine/kernels/simd.h"

namespace baton {
namespace {

using std::int64_t;

/// A block of the left operand stays in the second-level cache while the right one's panels pass by.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockRows = 6 * kLeftPanelWidth;
/// Below this depth, writing the result costs more than computing it, so it is written in order.
constexpr int64_t kShallow = 64;

/// The size of the parts when `count` is cut into the fewest that hold at most `most`.
int64_t even_share(int64_t count, int64_t most) { return divide_up(count, divide_up(count, most)); }

/// The right operand's transpose has dense rows, so those are streamed past a packed `a`.
void multiply_transposes(const Matrix& a, const Matrix& b, const Output& c) {
  const Panels right(a.columns, a.rows);
  right.fill(a.transposed());
  const Matrix left = b.transposed();
  parallel_for(
      divide_up(left.rows, kLeftPanelWidth), kLeftPanelWidth * left.columns, [&](int64_t begin, int64_t end) {
        alignas(64) float product[kLeftPanelWidth * kFewRows];
        for (int64_t first = begin * kLeftPanelWidth; first < end * kLeftPanelWidth;
             first += kLeftPanelWidth) {
          const Matrix block = left.row_block(first, kLeftPanelWidth);
          Lookahead next = Lookahead::over(block.data + (2 * kTileRows * block.row_stride), kTileRows, 1);
          for (int64_t panel = 0; panel < right.count(); ++panel) {
            multiply_panel(block, right.panel(panel), {product + (panel * right.width()), kFewRows}, next);
            next = {};
          }
          write_transposed({product, block.rows, a.rows, kFewRows}, c.at(0, first));
        }
      });
}

constexpr int64_t kDotRows = 4;

/// Lane i of the result is the sum of the lanes of vector i.
BATON_INLINE inline simd::Floats sums_of(std::array<simd::Floats, simd::lanes>& vectors) {
#pragma unroll
  for (int64_t count = simd::lanes / 2; count > 0; count /= 2) {
#pragma unroll
    for (int64_t i = 0; i < count; ++i) {
      const simd::Floats one = vectors[2 * i];
      const simd::Floats other = vectors[(2 * i) + 1];
      vectors[i] =
          __builtin_shufflevector(one, other, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30) +
          __builtin_shufflevector(one, other, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    }
  }
  return vectors[0];
}

/// The dot products of up to four rows of `a` with up to four of `b`. Those of `b` after them are fetched
/// meanwhile.
BATON_INLINE inline void dot_tile(const Matrix& a, const Matrix& b, const Output& c) {
  std::array<const float*, kDotRows> lefts{};
  std::array<const float*, kDotRows> rights{};
  for (int64_t i = 0; i < kDotRows; ++i) {
    lefts[i] = a.data + (std::min(i, a.rows - 1) * a.row_stride);
    rights[i] = b.data + (std::min(i, b.rows - 1) * b.row_stride);
  }
  std::array<simd::Floats, simd::lanes> totals{};
  simd::for_vectors(0, a.columns, [&](int64_t k, int64_t count) BATON_INLINE {
#pragma unroll
    for (int64_t j = 0; j < kDotRows; ++j) {
      __builtin_prefetch(rights[j] + k + (kDotRows * b.row_stride));
      const simd::Floats right = simd::load(rights[j] + k, count);
#pragma unroll
      for (int64_t i = 0; i < kDotRows; ++i)
        totals[(i * kDotRows) + j] += simd::load(lefts[i] + k, count) * right;
    }
  });
  const simd::Floats sums = sums_of(totals);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < b.rows; ++j) {
      float& out = c.data[(i * c.row_stride) + j];
      out = sums[(i * kDotRows) + j] + (c.bias != nullptr ? c.bias[j] : 0) + (c.accumulate ? out : 0);
    }
  }
}

/// For rows too few to fill the lanes. Both operands are dense along the depth, and neither is packed.
void multiply_by_dots(const Matrix& a, const Matrix& b, const Output& c) {
  const Matrix right = b.transposed();
  simd::for_items(divide_up(right.rows, kDotRows), kDotRows * a.columns, [=](int64_t tile) BATON_INLINE {
    for (int64_t row = 0; row < a.rows; row += kDotRows) {
      dot_tile(a.row_block(row, kDotRows), right.row_block(tile * kDotRows, kDotRows),
               c.at(row, tile * kDotRows));
    }
  });
}

/// Reads `b` once and nearly in order, a few rows at a time.
void multiply_in_place(const Matrix& a, const Matrix& b, const Output& c) {
  constexpr int64_t depth = 64;
  const int64_t width = tile_columns();
  parallel_for(divide_up(b.columns, width), width * b.rows, [&](int64_t begin, int64_t end) {
    for (int64_t first = 0; first < b.rows; first += depth) {
      const Matrix right = b.row_block(first, depth);
      const Output sum = first == 0 ? c : Output{c.data, c.row_stride, nullptr, true};
      Lookahead next;
      if ((end - begin) * width >= b.row_stride) {
        next = Lookahead::over(right.data + (depth * b.row_stride), width, divide_up(a.rows, kTileRows));
      }
      for (int64_t column = begin * width; column < end * width; column += width) {
        multiply_panel(a.column_block(first, depth), right.column_block(column, width), sum.at(0, column),
                       next);
      }
    }
  });
}

/// One stretch of the depth. The rows of `a` are dense.
struct Slice {
  Matrix a;
  const Panels& b;
  int64_t first_b_row;
  Output c;

  Matrix right(int64_t panel) const { return b.panel(panel).row_block(first_b_row, a.columns); }

  void multiply_shallow(int64_t first_row, int64_t end_row, int64_t first_panel, int64_t end_panel) const {
    const Run run{.length = a.columns};
    Tile tile{.b_step = b.width(), .runs = {&run, 1}, .accumulate = c.accumulate};
    const int64_t last_columns = b.panel(end_panel - 1).columns;
    for (int64_t row = first_row; row < end_row; row += kTileRows) {
      if (end_panel - first_panel == b.count()) {
        tile.lookahead =
            Lookahead::over(c.at(row + kTileRows, 0).data, kTileRows * c.row_stride, b.count() * a.columns);
      }
      tile.rows = static_cast<int>(std::min<int64_t>(kTileRows, a.rows - row));
      for (int i = 0; i < tile.rows; ++i) tile.a[i] = a.data + ((row + i) * a.row_stride);
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const Output corner = c.at(row, panel * b.width());
        for (int i = 0; i < tile.rows; ++i) tile.c[i] = corner.data + (i * c.row_stride);
        tile.columns = panel + 1 < end_panel ? b.width() : last_columns;
        tile.b = b.row(panel, first_b_row);
        tile.bias = corner.bias;
        compute(tile);
      }
    }
  }

  /// `first_row` starts a tile.
  void multiply(int64_t first_row, int64_t end_row, int64_t first_panel, int64_t end_panel) const {
    if (a.columns <= kShallow) return multiply_shallow(first_row, end_row, first_panel, end_panel);
    const int64_t tiles = divide_up(even_share(end_row - first_row, kBlockRows), kTileRows);
    for (int64_t row = first_row; row < end_row; row += tiles * kTileRows) {
      const Matrix block = a.row_block(row, std::min(tiles * kTileRows, end_row - row));
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const bool last = panel + 1 == end_panel;
        const int64_t next_row = last && row + block.rows == end_row ? first_b_row + a.columns : first_b_row;
        Lookahead next = Lookahead::over(b.row(last ? first_panel : panel + 1, next_row), b.width(), tiles);
        multiply_panel(block, right(panel), c.at(row, panel * b.width()), next);
      }
    }
  }
};

/// Tiles read a matrix a fifth slower if its rows are not dense, and far slower if they all fall into one set
/// of the cache.
bool needs_copy(const Matrix& a) {
  constexpr int64_t kAliasingStride = 2048;
  return a.column_stride != 1 || a.row_stride % kAliasingStride == 0;
}

Matrix with_dense_rows(const Matrix& a, float* room, int64_t row_stride) {
  if (!needs_copy(a)) return a;
  if (a.column_stride == 1) {
    parallel_for(a.rows, a.columns, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        std::copy_n(a.data + (row * a.row_stride), a.columns, room + (row * row_stride));
    });
    return {room, a.rows, a.columns, row_stride};
  }
  parallel_for(divide_up(a.columns, simd::lanes), simd::lanes * a.rows, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * simd::lanes; first < end * simd::lanes; first += simd::lanes) {
      const Matrix strip = a.column_block(first, simd::lanes);
      if (a.row_stride == 1) {
        write_transposed(strip.transposed(), {room + first, row_stride});
        continue;
      }
      for (int64_t row = 0; row < a.rows; ++row) {
        for (int64_t column = 0; column < strip.columns; ++column) {
          room[(row * row_stride) + first + column] =
              strip.data[(row * a.row_stride) + (column * a.column_stride)];
        }
      }
    }
  });
  return {room, a.rows, a.columns, row_stride};
}

template <class Element>
void multiply_in_blocks(const Matrix& a, const MatrixOf<Element>& b, const Output& c, const Panels* packed) {
  const int64_t depth = even_share(a.columns, kBlockDepth);
  // An odd number of cache lines spreads the rows over the cache.
  const int64_t left_stride = (divide_up(depth, simd::lanes) | 1) * simd::lanes;
  const Buffer left = needs_copy(a) ? Buffer(a.rows * left_stride) : Buffer();
  const Panels right = packed == nullptr ? Panels(depth, b.columns) : Panels();
  const int64_t tiles = divide_up(a.rows, kTileRows);
  for (int64_t first = 0; first < a.columns; first += depth) {
    if (packed == nullptr) right.fill_in_parallel(b.row_block(first, depth));
    const Slice slice{.a = with_dense_rows(a.column_block(first, depth), left.data(), left_stride),
                      .b = packed != nullptr ? *packed : right,
                      .first_b_row = packed != nullptr ? first : 0,
                      .c = first == 0 ? c : Output{c.data, c.row_stride, nullptr, true}};
    const int64_t panels = slice.b.count();
    const int64_t cost = kTileRows * slice.b.width() * depth / simd::lanes;
    const int64_t threads = thread_count();
    if (divide_up(tiles, threads) * panels < divide_up(panels, threads) * tiles) {
      parallel_for(tiles, cost * panels, [&](int64_t begin, int64_t end) {
        slice.multiply(begin * kTileRows, std::min(a.rows, end * kTileRows), 0, panels);
      });
    } else {
      parallel_for(panels, cost * tiles,
                   [&](int64_t begin, int64_t end) { slice.multiply(0, a.rows, begin, end); });
    }
  }
}

}  // namespace

void multiply(const Matrix& a, const Matrix& b, const Output& c, const Panels* packed) {
  if (packed == nullptr && a.rows <= kFewRows) {
    if (b.column_stride == 1 && tiles_fit_exactly(b.columns) && a.column_stride == 1)
      return multiply_in_place(a, b, c);
    if (b.column_stride != 1 && b.row_stride == 1) {
      // With AVX2, the sixteen sums would not fit the registers.
      const bool by_dots = a.rows < 2 * simd::lanes && a.column_stride == 1 && a.columns >= kBlockDepth &&
                           simd::instruction_set() == simd::InstructionSet::avx512;
      return by_dots ? multiply_by_dots(a, b, c) : multiply_transposes(a, b, c);
    }
  }
  // The panels of a wider operand would leave the cache before they are used.
  constexpr int64_t kBlockColumns = 1024;
  const int64_t width =
      packed == nullptr && a.rows <= kBlockRows && b.columns > 2 * kBlockColumns ? kBlockColumns : b.columns;
  for (int64_t first = 0; first < b.columns; first += width)
    multiply_in_blocks(a, b.column_block(first, width), c.at(0, first), packed);
}

void multiply(const Matrix& a, const NarrowMatrix& b, const Output& c) {
  multiply_in_blocks(a, b, c, nullptr);
}

}  // namespace baton
