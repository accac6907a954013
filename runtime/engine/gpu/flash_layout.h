#pragma once

#include <vector>

#include "runtime/engine/gpu/flash_kernel.h"
#include "runtime/engine/kernels/attention.h"

namespace baton {

/// A launch on some of the tokens of all rows.
struct FlashPart {
  FlashCall call;
  /// The tokens that its sequences are made of. Undefined where they are all, in their order.
  at::Tensor queries;
  at::Tensor keys;
  bool repeats_keys = false;
};

/// Each query that sees a key is in one part. A key may be in several.
using FlashLayout = std::vector<FlashPart>;

/// Cuts attention under any band, padding and groups into sequences that flash attention computes exactly.
/// Packed or unpadded rows become one launch that copies nothing. The masks, groups and places
/// must be on the host.
FlashLayout flash_layout(const Attention& attention);

/// For a batch of rows with nothing but a band along their diagonals.
FlashLayout dense_flash_layout(const Attention& attention);

}  // namespace baton
