#pragma once

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>

#include <cstdint>
#include <vector>

#include "passes/partition/blocks.h"

namespace baton {

/// Which values outlive their phase or their block, given the `baton.recompute` marks.
struct Lifetimes {
  /// The blocks whose backward or weight phase uses a value.
  struct Need {
    int first = 0;
    int last = 0;
    bool by_weight_phase = false;
  };

  explicit Lifetimes(const Blocks& blocks);

  /// Forward values that are kept for a later phase, by the value that owns their memory.
  llvm::MapVector<mlir::Value, Need> saved;
  /// Forward values that a later phase computes again.
  llvm::MapVector<mlir::Value, Need> recomputed;
  /// Results of the backward phase that the weight phase uses.
  llvm::SetVector<mlir::Value> gradients;
  /// The last block that uses each forward value, in any phase.
  llvm::MapVector<mlir::Value, int> last_user;
};

/// For each block, the bytes of the forward values that a cut before it would send.
std::vector<std::int64_t> crossing_bytes(const Blocks& blocks, const Lifetimes& lifetimes,
                                         std::int64_t samples);

}  // namespace baton
