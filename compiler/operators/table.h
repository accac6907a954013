#pragma once

#include <cstdint>
#include <string_view>

#include "compiler/operators/axis_labels.h"
#include "compiler/operators/matmuls.h"
#include "compiler/operators/terms.h"

namespace baton::operators {

enum Trait : std::uint32_t {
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

  // What it does to the elements of its operands.
  /// It gives them another shape in the same order.
  kReshapes = 1 << 9,
  kConverts = 1 << 10,
  kDetaches = 1 << 11,
  /// It repeats them, or one number, along axes of size 1.
  kBroadcasts = 1 << 12,
  kTiles = 1 << 13,
  /// Its results are runs of its operand along `dim`.
  kSlices = 1 << 14,
  /// Its operands are runs of its result along `dim`.
  kConcatenates = 1 << 15,
  /// Its results hold some of the first operand's, unchanged.
  kSelects = 1 << 16,
  /// Each of its result is one of some operand's, apart from conditions and indices.
  kMerges = 1 << 17,

  // Its algebra.
  /// It is linear in all its operands together.
  kAdditive = 1 << 18,
  /// It is linear in each of two operands.
  kBilinear = 1 << 19,
  /// It is linear in its only operand.
  kLinear = 1 << 20,
  /// It multiplies or divides by `other`.
  kScales = 1 << 21,
  /// Either side may be a number, and its overload `Tensor` takes a tensor there.
  kArithmetic = 1 << 22,
  /// It adds up elements, and with `kAverages` divides by their number.
  kSums = 1 << 23,
  kAverages = 1 << 24,

  // The layers that passes know.
  /// A product of two matrices, without a bias.
  kMatmul = 1 << 25,
  kEmbedding = 1 << 26,
  /// It picks each label's log-probability, and skips `ignore_index`.
  kNllLoss = 1 << 27,
  kLogSoftmax = 1 << 28,
  /// Its labels do not show that it mixes neighbours, or takes statistics.
  kMixesTokens = 1 << 29,
  /// Its operand is a run of its result along `dim`, among zeros.
  kUnslices = 1 << 30,
};

/// What Baton knows about a family of operators beyond LibTorch's schema and tags. The defaults are safe: an
/// operator without an entry is slower, never wrong.
struct Operator {
  /// Without a rule it mixes all its elements, unless LibTorch tags it as pointwise.
  std::optional<AxisLabels> (*axes)(ir::OperatorCall) = nullptr;
  unsigned traits = 0;
  /// How many times longer than a copy it takes over its bytes. Its derivative takes as long.
  double passes = 1;
  Matmuls (*matmuls)(ir::OperatorCall, std::int64_t samples) = nullptr;
  /// One element of its result, for generated kernels.
  Term (*formula)(const Terms&) = nullptr;
  /// The argument that repeats the shape of its result.
  const char* shape_argument = nullptr;
  /// The result that its kernel can add to a weight's gradient, in place of writing it.
  std::optional<unsigned> accumulated;

  bool has(unsigned any_of) const { return (traits & any_of) != 0; }
};

/// `family` is the name without `aten::` and without the overload.
const Operator& named(std::string_view family);
inline const Operator& of(ir::OperatorCall call) { return named(call.family()); }

/// Whether `op` calls an operator with one of these traits. It may be null.
bool has(mlir::Operation* op, unsigned any_of);
/// The call that makes `value`, if it has one of them.
ir::OperatorCall made_by(mlir::Value value, unsigned any_of);

/// Makes the operator's `shape_argument` agree with its result's type, or with `shape`.
void restate_shape(mlir::Operation* op, std::optional<ir::Shape> shape = std::nullopt);

/// Nothing for a call that is taken to mix all its elements.
std::optional<AxisLabels> axis_labels(ir::OperatorCall call);

}  // namespace baton::operators
