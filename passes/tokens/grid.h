#pragma once

#include "compiler/ir/call_builder.h"

namespace baton::tokens {

/// The count and the length of some sequences.
using Sequences = std::pair<Size, Size>;

/// Where a tensor has the sequences and their tokens. Where both axes are one, that is a flattened
/// [sequences, length].
struct Grid {
  std::int64_t sample_axis = 0;
  std::int64_t token_axis = 0;
  Size length;
  /// A sample may have several, as a preference pair does.
  Size sequences = kSampleCount;
  /// The run of the token axis that each token takes, as when heads or an image's patches are flattened into
  /// it.
  Size inner = kOne;

  Size tokens() const { return sequences * length; }
  bool is_flat() const { return sample_axis == token_axis; }
  /// The axes of the sequences and of the tokens, and then the others.
  std::vector<std::int64_t> tokens_first(std::int64_t rank) const;
  /// With one sample, of `count` tokens.
  TensorType packed(TensorType type, Size count) const;
  auto operator<=>(const Grid&) const = default;
};

/// How an operand of an operation that keeps the tokens apart meets them.
struct Share {
  enum class Kind : std::uint8_t {
    /// Each token takes all of it.
    whole,
    /// It has the grid.
    own,
    /// It has one of the two axes, and broadcasts along the other. The grid is the result's.
    by_token,
    by_sample,
  };

  Kind kind = Kind::whole;
  Grid grid;
};

struct Passage {
  std::vector<Share> operands;
  /// Nothing for a result that has no tokens.
  std::vector<std::optional<Grid>> results;
};

/// As if a scan kept the tokens apart. It does so on a set with all tokens up to the last of each sequence.
std::optional<Passage> passage_through_scan(ir::OperatorCall call);

/// Nothing unless each token of `result`, which has `grid`, depends only on that token of the operands.
std::optional<Passage> passage_through(mlir::OpResult result, const Grid& grid);

}  // namespace baton::tokens
