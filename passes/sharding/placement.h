#pragma once

#include <llvm/ADT/SmallVector.h>

#include <optional>
#include <vector>

#include "runtime/program/split.h"

namespace baton::sharding {

/// How a value's parts along one axis of the mesh make up the value that one device computes. The parts are
/// tensor ranks, runs of experts, samples or tokens.
struct Placement {
  enum class Kind : std::uint8_t {
    /// Each part is the whole.
    replicated,
    /// The parts are joined along `axis`.
    sharded,
    /// The parts are summed.
    partial,
    /// The whole does not follow from the parts.
    unrelated,
  };

  Kind kind = Kind::replicated;
  /// As a `Split`, with sizes for numbers: `axis` repeats `segments`, and each part has one chunk of each.
  std::int64_t axis = 0;
  llvm::SmallVector<Size, 1> segments;
  Size parts = kOne;

  /// `axis` is a flattened [outer, parts, inner].
  static Placement along(std::int64_t axis, Size parts, Size inner = kOne);
  static Placement of(const Split& split);

  bool is_replicated() const { return kind == Kind::replicated; }
  bool is_sharded() const { return kind == Kind::sharded; }
  bool is_partial() const { return kind == Kind::partial; }
  bool is_unrelated() const { return kind == Kind::unrelated; }
  Size period() const;
  /// What one part has of a period.
  Size inner() const { return divided(period(), parts).value(); }
  bool is_padded() const;
  Placement on(std::int64_t other_axis) const { return {kind, other_axis, segments, parts}; }

  /// Whole unless it is sharded, with fixed sizes.
  Split split() const;

  bool operator==(const Placement&) const = default;
};

inline const Placement kPartial{.kind = Placement::Kind::partial};
inline const Placement kUnrelated{.kind = Placement::Kind::unrelated};

/// With the fewest segments that say the same.
Split make_split(std::int64_t axis, std::vector<std::int64_t> segments, int parts);

/// The placements of a call's operands and results, if each part runs the call on what it has.
struct Flow {
  std::vector<Placement> operands;
  std::vector<Placement> results;
  /// The operand that is added to a partial result once, and not by each part.
  std::optional<unsigned> addend;
  /// The operand that must count the positions at hand, and not those of the whole.
  std::optional<unsigned> counter;
};

}  // namespace baton::sharding
