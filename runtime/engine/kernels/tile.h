#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

// The one inner loop of matmuls, convolutions and attention: a few rows of C += A B, summed in
// registers. Rows are found through pointers and the depth is a list of runs, so a convolution needs no
// unfolded copy of its input and spends nothing on padding.

namespace baton {

inline constexpr int kTileRows = 6;

/// The most columns of a tile on this CPU: a multiple of 16.
std::int64_t tile_columns();

/// Whether the tiles that cover so many columns read nothing of B beyond them.
bool tiles_fit_exactly(std::int64_t columns);

/// The rows of the next tile when `left` remain. It avoids a last tile too short to fill the pipeline.
constexpr int next_tile_rows(std::int64_t left) {
  if (left >= 2 * kTileRows) return kTileRows;
  return static_cast<int>(left <= kTileRows ? left : (left + 1) / 2);
}

/// `length` steps of the depth, which start at these offsets from a tile's `a` and `b`.
struct Run {
  std::int64_t a = 0;
  std::int64_t b = 0;
  std::int64_t length = 0;

  auto operator<=>(const Run&) const = default;
};

/// Adds a run, as a part of the last one where it goes on from that.
void append(std::vector<Run>& runs, const Run& run, std::int64_t a_step, std::int64_t b_step);

/// Memory that is needed next. Tiles fetch it into the cache, `bytes` of it with each step of the depth.
struct Lookahead {
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;

  /// Spreads `elements` floats, which need not exist, over that many steps.
  static Lookahead over(const float* data, std::int64_t elements, std::int64_t steps);
};

struct Tile {
  int rows = 0;
  std::int64_t columns = 0;
  std::array<const float*, kTileRows> a{};
  std::int64_t a_step = 1;
  /// Its rows are read in whole vectors of 16.
  const float* b = nullptr;
  std::int64_t b_step = 0;
  std::span<const Run> runs;
  std::array<float*, kTileRows> c{};
  /// One for each column, or null.
  const float* bias = nullptr;
  /// Whether to add to C rather than replace it.
  bool accumulate = false;
  /// Each float of A and B stands for two bf16 numbers that are neighbours in the depth. The columns are
  /// whole vectors.
  bool holds_pairs = false;
  Lookahead lookahead;
};

/// Also moves the tile's lookahead on.
void compute(Tile& tile);

}  // namespace baton
