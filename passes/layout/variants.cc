#include "passes/layout/variants.h"

#include "passes/partition/cuts.h"
#include "passes/partition/recompute.h"

namespace baton {
namespace {

Units marked_units(mlir::ModuleOp module, const CostModel& costs, std::int64_t rows, double share) {
  Units units(module);
  mark_recomputation(units, costs, rows, share);
  return units;
}

}  // namespace

Variants::Variant::Variant(mlir::ModuleOp original, UnitTimes& times, double share, std::int64_t rows)
    : module(original.clone()),
      units(marked_units(*module, times.costs(), rows, share)),
      chains(units, times) {}

Variants::Variants(mlir::ModuleOp module, const CostModel& costs)
    : units_(module),
      times_(units_, costs),
      limits_(batch_limits(module)),
      named_cuts_(marked_cuts(units_)) {}

Variants::Variant& Variants::recomputing(double share, std::int64_t rows) {
  return variants_.try_emplace({share, share > 0 ? rows : 0}, units_.module(), times_, share, rows)
      .first->second;
}

}  // namespace baton
