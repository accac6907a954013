#include "passes/registry/passes.h"

#include <mlir/Pass/Pass.h>

#include "compiler/ir/structure.h"
#include "passes/autodiff/differentiate.h"
#include "passes/distribute/placement.h"
#include "passes/freeze/freeze.h"
#include "passes/layout/search.h"
#include "passes/loss/find_loss.h"
#include "passes/partition/cuts.h"
#include "passes/partition/outline.h"
#include "passes/partition/recompute.h"
#include "passes/precision/weight_types.h"
#include "passes/rows/generalize_rows.h"
#include "passes/rows/separate_rows.h"
#include "passes/simplify/simplify.h"
#include "runtime/error/user_error.h"

namespace baton::registry {

#define GEN_PASS_DECL
#include "passes/registry/passes.h.inc"
#define GEN_PASS_DEF_FREEZE
#define GEN_PASS_DEF_FINDLOSS
#define GEN_PASS_DEF_SIMPLIFY
#define GEN_PASS_DEF_GENERALIZEROWS
#define GEN_PASS_DEF_SEPARATEROWS
#define GEN_PASS_DEF_ASSIGNWEIGHTTYPES
#define GEN_PASS_DEF_DIFFERENTIATE
#define GEN_PASS_DEF_SPLITAT
#define GEN_PASS_DEF_MARKRECOMPUTATION
#define GEN_PASS_DEF_PLANSTAGES
#define GEN_PASS_DEF_OUTLINE
#define GEN_PASS_DEF_DISTRIBUTE
#include "passes/registry/passes.h.inc"

namespace {

/// Runs `Derived::run`, and turns what that throws into a diagnostic.
template <typename Derived, template <typename> typename Base>
struct Wrapper : Base<Derived> {  // NOLINT(bugprone-crtp-constructor-accessibility): MLIR constructs passes
  using Base<Derived>::Base;

  void runOnOperation() override {
    mlir::ModuleOp module = this->getOperation();
    try {
      static_cast<Derived*>(this)->run(module);
    } catch (const std::exception& error) {
      mlir::InFlightDiagnostic diagnostic = mlir::emitError(module.getLoc(), message_of(error));
      if (const auto* mistake = dynamic_cast<const UserError*>(&error))
        diagnostic.attachNote() << "help: " << mistake->help();
      this->signalPassFailure();
    }
  }
};

template <typename Value>
std::optional<Value> unless_zero(Value value) {
  return value == Value() ? std::nullopt : std::optional(value);
}

const CostModel& cpu_costs() {
  static const CostModel costs{.device = default_description("cpu")};
  return costs;
}

struct Freeze : Wrapper<Freeze, impl::FreezeBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) { freeze(module, *patterns); }
};

struct FindLoss : Wrapper<FindLoss, impl::FindLossBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) { find_loss(module, unless_zero(output.getValue())); }
};

struct Simplify : Wrapper<Simplify, impl::SimplifyBase> {
  static void run(mlir::ModuleOp module) { simplify(module); }
};

struct GeneralizeRows : Wrapper<GeneralizeRows, impl::GeneralizeRowsBase> {
  static void run(mlir::ModuleOp module) { generalize_rows(module); }
};

struct SeparateRows : Wrapper<SeparateRows, impl::SeparateRowsBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) { separate_rows(module, totals); }
};

struct AssignWeightTypes : Wrapper<AssignWeightTypes, impl::AssignWeightTypesBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) { assign_weight_types(module, masters); }
};

struct Differentiate : Wrapper<Differentiate, impl::DifferentiateBase> {
  static void run(mlir::ModuleOp module) { differentiate(module); }
};

struct SplitAt : Wrapper<SplitAt, impl::SplitAtBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) { mark_named_cuts(module, *paths, {}); }
};

struct MarkRecomputation : Wrapper<MarkRecomputation, impl::MarkRecomputationBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) {
    mark_recomputation(Units(module), cpu_costs(), ir::batch_size_of(module), share);
  }
};

struct PlanStages : Wrapper<PlanStages, impl::PlanStagesBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) {
    const Layout layout = choose_layout(module, cpu_costs(),
                                        {.stages = unless_zero<int>(stages),
                                         .microbatches = unless_zero<int>(microbatches),
                                         .schedule = schedule,
                                         .replicas = *replicas,
                                         .memory = unless_zero<std::int64_t>(memory)});
    module.getBodyRegion().takeBody(layout.module.get().getBodyRegion());
  }
};

struct Outline : Wrapper<Outline, impl::OutlineBase> {
  static void run(mlir::ModuleOp module) { outline_stages(module); }
};

struct Distribute : Wrapper<Distribute, impl::DistributeBase> {
  using Wrapper::Wrapper;
  void run(mlir::ModuleOp module) {
    std::vector<int> counts = *replicas;
    if (counts.empty()) counts = {1};
    distribute(module, devices_per_node == 0
                           ? Grid{.replicas = counts}
                           : place_ranks(module, counts, static_cast<int>(devices_per_node)));
  }
};

template <typename... Passes>
void register_all() {
  (mlir::PassRegistration<Passes>(), ...);
}

}  // namespace
}  // namespace baton::registry

void baton::register_passes() {
  using namespace registry;
  register_all<Freeze, FindLoss, Simplify, GeneralizeRows, SeparateRows, AssignWeightTypes, Differentiate,
               SplitAt, MarkRecomputation, PlanStages, Outline, Distribute>();
}
