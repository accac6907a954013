#include "runtime/engine/kernels/matrix.h"

#include <algorithm>
#include <bit>

#include "runtime/engine/kernels/vector_math.h"

namespace baton {
namespace {

float widened(float number) { return number; }
float widened(simd::Narrow number) { return std::bit_cast<float>(std::uint32_t{number} << 16); }

}  // namespace

using simd::Floats;
using std::int64_t;

Panels::Panels(int64_t rows, int64_t columns, int64_t most_width)
    : rows_(rows),
      columns_(columns),
      width_(std::clamp(round_up(columns, simd::lanes), simd::lanes, most_width)) {
  buffer_ = Buffer(count() * rows_ * width_);
}

Matrix Panels::panel(int64_t index) const {
  return {row(index, 0), rows_, std::min(width_, columns_ - (index * width_)), width_, 1};
}

template <class Element>
void Panels::fill(const MatrixOf<Element>& source, int64_t first_row, int64_t row_step) const {
  float* start = row(0, first_row);
  const int64_t width = width_;
  const int64_t pitch = row_step * width_;
  const int64_t panel_size = rows_ * width_;
  if (source.column_stride == 1 || source.columns == 1) {
    simd::vectorised([=]() BATON_INLINE {
      for (int64_t row = 0; row < source.rows; ++row) {
        const Element* from = source.data + (row * source.row_stride);
        float* to = start + (row * pitch);
        int64_t place = 0;
        simd::for_vectors(0, source.columns, [&](int64_t column, int64_t count) BATON_INLINE {
          simd::store(to + place, simd::load(from + column, count));
          place += simd::lanes;
          if (place == width) to += panel_size, place = 0;
        });
      }
    });
    return;
  }
  for (int64_t panel = 0; panel < count(); ++panel) {
    const MatrixOf<Element> part = source.column_block(panel * width, width);
    float* to = start + (panel * panel_size);
    if (part.row_stride == 1) {
      simd::vectorised([=]() BATON_INLINE {
        simd::for_columns(part.data, part.column_stride, part.columns, part.rows,
                          [&](int64_t row, int64_t column, Floats vector, int64_t)
                              BATON_INLINE { simd::store(to + (row * pitch) + column, vector); });
      });
      continue;
    }
    for (int64_t row = 0; row < part.rows; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        to[(row * pitch) + column] =
            column < part.columns
                ? widened(part.data[(row * part.row_stride) + (column * part.column_stride)])
                : 0;
      }
    }
  }
}

template <class Element>
void Panels::fill_in_parallel(const MatrixOf<Element>& source) const {
  parallel_for(
      divide_up(source.rows, simd::lanes), simd::lanes * source.columns, [&](int64_t begin, int64_t end) {
        fill(source.row_block(begin * simd::lanes, (end - begin) * simd::lanes), begin * simd::lanes);
      });
}

template void Panels::fill(const Matrix&, int64_t, int64_t) const;
template void Panels::fill_in_parallel(const Matrix&) const;
template void Panels::fill_in_parallel(const NarrowMatrix&) const;

void multiply_panel(const Matrix& a, const Matrix& b, const Output& c, Lookahead& lookahead) {
  const Run run{.length = a.columns};
  Tile tile{.columns = b.columns,
            .a_step = a.column_stride,
            .b = b.data,
            .b_step = b.row_stride,
            .runs = {&run, 1},
            .bias = c.bias,
            .accumulate = c.accumulate,
            .lookahead = lookahead};
  for (int64_t first = 0; first < a.rows; first += tile.rows) {
    tile.rows = next_tile_rows(a.rows - first);
    for (int row = 0; row < tile.rows; ++row) {
      tile.a[row] = a.data + ((first + row) * a.row_stride);
      tile.c[row] = c.data + ((first + row) * c.row_stride);
    }
    compute(tile);
  }
  lookahead = tile.lookahead;
}

void multiply_panels(const Matrix& a, const Panels& b, int64_t columns, const Output& c) {
  Lookahead none;
  for (int64_t panel = 0, first = 0; first < columns; ++panel, first += b.width()) {
    multiply_panel(a, b.panel(panel).column_block(0, columns - first), c.at(0, first), none);
  }
}

void write_transposed(const Matrix& source, const Output& destination) {
  simd::vectorised([=]() BATON_INLINE {
    // Strips of 16 rows of the destination, so that it is written in order.
    for (int64_t first = 0; first < source.columns; first += simd::lanes) {
      simd::for_columns(source.data + first, source.row_stride, source.rows,
                        std::min(simd::lanes, source.columns - first),
                        [&](int64_t row, int64_t column, Floats vector, int64_t count) BATON_INLINE {
                          float* to = destination.data + ((first + row) * destination.row_stride) + column;
                          if (destination.bias != nullptr)
                            vector += simd::load(destination.bias + column, count);
                          if (destination.accumulate) vector += simd::load(to, count);
                          simd::store(to, vector, count);
                        });
    }
  });
}

}  // namespace baton
