#pragma once

#include "compiler/ir/call_builder.h"
#include "runtime/engine/kernels/operators.h"

namespace baton::tokens {

/// Which keys a query sees, as `baton::banded_attention` is told it. Any value may be null.
struct MaskSpec {
  std::int64_t behind = kNoBound;
  std::int64_t ahead = kNoBound;
  mlir::Value visible;
  mlir::Value query_groups;
  mlir::Value key_groups;
  /// Otherwise the mask hides more than this says.
  bool is_whole_mask = true;
};

/// What a mask of zeros and minus infinity that is added to `scores`, [B, H, L, S], means. Nothing unless its
/// graph shows it to be a band, a choice of keys, equal groups or all of those, or to hide some keys from all
/// queries. New values go after the mask.
std::optional<MaskSpec> read_mask(mlir::Value mask, const ir::Shape& scores);

}  // namespace baton::tokens
