#pragma once

#include "compiler/ir/call_builder.h"

namespace baton::positions {

/// Where a tensor has the rows and their positions. Where both axes are one, that is a flattened [n, length].
struct Grid {
  std::int64_t row_axis = 0;
  std::int64_t position_axis = 0;
  Size length;

  bool is_flat() const { return row_axis == position_axis; }
  /// With one row, of `count` positions.
  TensorType packed(TensorType type, Size count) const;
  auto operator<=>(const Grid&) const = default;
};

/// How an operand of an operation that keeps the positions apart meets them.
struct Share {
  enum class Kind : std::uint8_t {
    /// Each position takes all of it.
    whole,
    /// It has the grid.
    own,
    /// It has one of the two axes, and broadcasts along the other. The grid is the result's.
    by_position,
    by_row,
  };

  Kind kind = Kind::whole;
  Grid grid;
};

struct Passage {
  std::vector<Share> operands;
  /// Nothing for a result that has no positions.
  std::vector<std::optional<Grid>> results;
};

/// Nothing unless each position of `result`, which has `grid`, depends only on that position of the operands.
std::optional<Passage> passage_through(mlir::OpResult result, const Grid& grid);

}  // namespace baton::positions
