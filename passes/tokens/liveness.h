#pragma once

#include <llvm/ADT/MapVector.h>

#include "passes/tokens/attention.h"
#include "passes/tokens/grid.h"
#include "passes/tokens/token_finder.h"

namespace baton::tokens {

/// An operation that runs on the tokens of a live set alone.
struct Packed {
  LiveSet set;
  Passage passage;
  /// For attention, its keys; for a slice of the tokens, its operand's.
  std::optional<LiveSet> other;
  std::optional<Attention> attention;
  bool is_scan = false;
};

struct Liveness {
  llvm::MapVector<mlir::Operation*, Packed> packed;
  /// The last operation that mixes tokens of which only some are needed. Null if there is none.
  mlir::Operation* obstacle = nullptr;
};

/// Works backwards from the effects of the step function. Only predictions are left out of account.
/// With `packs_all`, also where nearly all tokens are live.
Liveness find_liveness(mlir::ModuleOp module, TokenFinder& finder, bool packs_all = false);

}  // namespace baton::tokens
