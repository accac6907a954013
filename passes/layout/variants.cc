#include "passes/layout/variants.h"

#include "passes/partition/cuts.h"
#include "passes/partition/recompute.h"

namespace baton {
namespace {

Blocks marked_blocks(mlir::ModuleOp module, const CostModel& costs, std::int64_t samples, double share) {
  Blocks blocks(module);
  mark_recomputation(blocks, costs, samples, share);
  return blocks;
}

}  // namespace

Variants::Variant::Variant(mlir::ModuleOp original, BlockTimes& times, double share, std::int64_t samples)
    : module(original.clone()),
      blocks(marked_blocks(*module, times.costs(), samples, share)),
      chains(blocks, times) {}

Variants::Variants(mlir::ModuleOp module, const CostModel& costs)
    : blocks_(module),
      times_(blocks_, costs),
      limits_(batch_limits(module)),
      named_cuts_(marked_cuts(blocks_)) {}

Variants::Variant& Variants::recomputing(double share, std::int64_t samples) {
  return variants_.try_emplace({share, share > 0 ? samples : 0}, blocks_.module(), times_, share, samples)
      .first->second;
}

}  // namespace baton
