#pragma once

#include <cstdint>

#include "runtime/engine/kernels/buffer.h"
#include "runtime/engine/kernels/tile.h"

// Matrices in the forms that tiles read and write. Only `fill_in_parallel` leaves the calling thread.

namespace baton {

/// A view with any strides.
template <class Element>
struct MatrixOf {
  const Element* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  MatrixOf transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  /// At most `count` rows from `first` on.
  MatrixOf row_block(std::int64_t first, std::int64_t count) const {
    return {data + (first * row_stride), count < rows - first ? count : rows - first, columns, row_stride,
            column_stride};
  }
  MatrixOf column_block(std::int64_t first, std::int64_t count) const {
    return transposed().row_block(first, count).transposed();
  }

  auto operator<=>(const MatrixOf&) const = default;
};

using Matrix = MatrixOf<float>;
/// Of bf16 numbers.
using NarrowMatrix = MatrixOf<std::uint16_t>;

/// Where a product goes. Its rows are dense.
struct Output {
  float* data = nullptr;
  std::int64_t row_stride = 0;
  /// One for each column, or null.
  const float* bias = nullptr;
  bool accumulate = false;

  Output at(std::int64_t row, std::int64_t column) const {
    return {data + (row * row_stride) + column, row_stride, bias != nullptr ? bias + column : nullptr,
            accumulate};
  }
};

/// The width of a left operand's panels: whole tiles and whole vectors.
inline constexpr std::int64_t kLeftPanelWidth = 48;

/// A matrix cut into strips of columns, each of them contiguous and padded with zeros to whole vectors.
class Panels {
 public:
  Panels() = default;
  Panels(std::int64_t rows, std::int64_t columns, std::int64_t most_width = tile_columns());

  std::int64_t rows() const { return rows_; }
  std::int64_t width() const { return width_; }
  std::int64_t count() const { return divide_up(columns_, width_); }
  float* row(std::int64_t panel, std::int64_t row) const {
    return buffer_.data() + (((panel * rows_) + row) * width_);
  }
  Matrix panel(std::int64_t index) const;

  /// Copies `source` into the rows `first_row`, `first_row + row_step` and so on.
  template <class Element = float>
  void fill(const MatrixOf<Element>& source, std::int64_t first_row = 0, std::int64_t row_step = 1) const;
  /// As `fill`, on the rank's threads.
  template <class Element>
  void fill_in_parallel(const MatrixOf<Element>& source) const;

 private:
  Buffer buffer_;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  std::int64_t width_ = 1;
};

/// c = a b, where `b` is one tile wide and its dense rows can be read in whole vectors.
void multiply_panel(const Matrix& a, const Matrix& b, const Output& c, Lookahead& lookahead);

/// c = a b, for the first `columns` columns of `b` and as many of its rows as `a` has columns.
void multiply_panels(const Matrix& a, const Panels& b, std::int64_t columns, const Output& c);

/// Writes the transpose of `source`, whose rows are dense.
void write_transposed(const Matrix& source, const Output& destination);

}  // namespace baton
