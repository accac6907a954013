#pragma once

#include <algorithm>
#include <vector>

#include "compiler/ir/mesh.h"
#include "passes/distribute/grid.h"
#include "passes/layout/stage_planner.h"
#include "passes/memory/memory_plan.h"

namespace baton {

inline Degrees degrees_of(mlir::ModuleOp module) {
  return {ir::tensor_parallel_of(module), ir::context_parallel_of(module), ir::sequence_chunks_of(module)};
}

struct Layout {
  Arrangement arrangement;
  Plan plan;
  /// With the plan's cuts and recomputation marks.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// For each stage.
  std::vector<StageMemory> memory;
  Overheads overheads;
  Grid grid;

  const StageMemory& fullest_stage() const {
    return *std::ranges::max_element(memory, {}, &StageMemory::total);
  }
  std::int64_t excess_over(std::optional<std::int64_t> budget) const {
    return budget ? std::max<std::int64_t>(0, fullest_stage().total() - *budget) : 0;
  }
};

}  // namespace baton
