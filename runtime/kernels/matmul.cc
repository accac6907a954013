#include "runtime/kernels/matmul.h"

#include <algorithm>

#include "runtime/kernels/simd.h"

namespace baton {
namespace {

using std::int64_t;

/// A block of the left operand stays in the second-level cache while the right one's panels pass by.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockRows = 6 * kLeftPanelWidth;
/// Below this depth, writing the result costs more than computing it, so it is written in order.
constexpr int64_t kShallow = 64;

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

/// One stretch of the depth.
struct Slice {
  Matrix a;
  /// The transpose of `a`, where the rows of `a` are not dense.
  const Panels* packed_a;
  const Panels& b;
  int64_t first_b_row;
  Output c;

  Matrix left(int64_t group) const {
    if (packed_a == nullptr) return a.row_block(group * kLeftPanelWidth, kLeftPanelWidth);
    return packed_a->panel(group).row_block(0, a.columns).transposed();
  }

  void multiply_shallow(int64_t first_group, int64_t end_group, int64_t first_panel,
                        int64_t end_panel) const {
    Lookahead none;
    for (int64_t group = first_group; group < end_group; ++group) {
      const Matrix rows = left(group);
      for (int64_t row = 0; row < rows.rows; row += kTileRows) {
        for (int64_t panel = first_panel; panel < end_panel; ++panel) {
          multiply_panel(rows.row_block(row, kTileRows), b.panel(panel).row_block(first_b_row, a.columns),
                         c.at((group * kLeftPanelWidth) + row, panel * b.width()), none);
        }
      }
    }
  }

  void multiply(int64_t first_group, int64_t end_group, int64_t first_panel, int64_t end_panel) const {
    if (a.columns <= kShallow) return multiply_shallow(first_group, end_group, first_panel, end_panel);
    const int64_t groups = end_group - first_group;
    const int64_t block = divide_up(groups, divide_up(groups * kLeftPanelWidth, kBlockRows));
    for (int64_t begin = first_group; begin < end_group; begin += block) {
      const int64_t end = std::min(end_group, begin + block);
      const int64_t tiles =
          divide_up(std::min(end * kLeftPanelWidth, a.rows) - (begin * kLeftPanelWidth), kTileRows);
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const bool last = panel + 1 == end_panel;
        const int64_t next_row = last && end == end_group ? first_b_row + a.columns : first_b_row;
        Lookahead next = Lookahead::over(b.row(last ? first_panel : panel + 1, next_row), b.width(), tiles);
        for (int64_t group = begin; group < end; ++group) {
          multiply_panel(left(group), b.panel(panel).row_block(first_b_row, a.columns),
                         c.at(group * kLeftPanelWidth, panel * b.width()), next);
        }
      }
    }
  }
};

void multiply_in_blocks(const Matrix& a, const Matrix& b, const Output& c, const Panels* packed) {
  const int64_t depth = divide_up(a.columns, divide_up(a.columns, kBlockDepth));
  const bool pack_a = a.column_stride != 1;
  const Panels left = pack_a ? Panels(depth, a.rows, kLeftPanelWidth) : Panels();
  const Panels right = packed == nullptr ? Panels(depth, b.columns) : Panels();
  const int64_t groups = divide_up(a.rows, kLeftPanelWidth);
  for (int64_t first = 0; first < a.columns; first += depth) {
    const Slice slice{.a = a.column_block(first, depth),
                      .packed_a = pack_a ? &left : nullptr,
                      .b = packed != nullptr ? *packed : right,
                      .first_b_row = packed != nullptr ? first : 0,
                      .c = first == 0 ? c : Output{c.data, c.row_stride, nullptr, true}};
    if (pack_a) left.fill_in_parallel(slice.a.transposed());
    if (packed == nullptr) right.fill_in_parallel(b.row_block(first, depth));
    const int64_t panels = slice.b.count();
    const int64_t cost = kLeftPanelWidth * slice.b.width() * depth / simd::lanes;
    const int64_t threads = thread_count();
    if (divide_up(groups, threads) * panels < divide_up(panels, threads) * groups) {
      parallel_for(groups, cost * panels,
                   [&](int64_t begin, int64_t end) { slice.multiply(begin, end, 0, panels); });
    } else {
      parallel_for(panels, cost * groups,
                   [&](int64_t begin, int64_t end) { slice.multiply(0, groups, begin, end); });
    }
  }
}

}  // namespace

void multiply(const Matrix& a, const Matrix& b, const Output& c, const Panels* packed) {
  if (packed == nullptr && a.rows <= kFewRows) {
    if (b.column_stride == 1 && b.columns % simd::lanes == 0 && a.column_stride == 1)
      return multiply_in_place(a, b, c);
    if (b.column_stride != 1 && b.row_stride == 1) return multiply_transposes(a, b, c);
  }
  multiply_in_blocks(a, b, c, packed);
}

}  // namespace baton
