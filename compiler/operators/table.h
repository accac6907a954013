#pragma once

#include <cstdint>
#include <string_view>

#include "compiler/operators/axis_labels.h"
#include "compiler/operators/multiplies.h"
#include "compiler/operators/terms.h"

namespace baton::operators {

enum Trait : std::uint16_t {
  /// On values that depend on no parameter, it is cheaper to compute again than to keep or send.
  kLight = 1 << 0,
  /// It reads no more of its operands than it writes.
  kPicks = 1 << 1,
  /// Its formula reduces over the last axis.
  kReduces = 1 << 2,
  /// A generated kernel of it alone beats the one that the runtime has.
  kGainsAlone = 1 << 3,
  /// Every element of its operands is among those of its result.
  kKeepsElements = 1 << 4,
  /// Its result is its operand's elements in another order or shape.
  kRearranges = 1 << 5,
  /// Its arguments repeat the size of a labelled axis, so it cannot run on a part of that.
  kNamesSizes = 1 << 6,
  /// An operand's axis of size 1 meets only the first element of the others.
  kNoBroadcast = 1 << 7,
  /// Zeros that pad its operands give finite results and gradients.
  kBearsPadding = 1 << 8,
};

/// What Baton knows about a family of operators beyond LibTorch's schema and tags. The defaults are safe: an
/// operator without an entry is slower, never wrong.
struct Operator {
  /// Without a rule it mixes all its elements, unless LibTorch tags it as pointwise.
  std::optional<AxisLabels> (*axes)(ir::AtenOp) = nullptr;
  unsigned traits = 0;
  /// How many times longer than a copy it takes over its bytes. Its derivative takes as long.
  double passes = 1;
  Multiplies (*multiplies)(ir::AtenOp, std::int64_t rows) = nullptr;
  /// One element of its result, for generated kernels.
  Term (*formula)(const Terms&) = nullptr;

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

/// `family` is the name without `aten::` and without the overload.
const Operator& named(std::string_view family);
inline const Operator& of(ir::AtenOp call) { return named(call.family()); }

/// Nothing for a call that is taken to mix all its elements.
std::optional<AxisLabels> axis_labels(ir::AtenOp call);

}  // namespace baton::operators
