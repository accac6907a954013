#include "passes/registry/passes.h"

#include <mlir/Pass/Pass.h>

#include "compiler/ir/structure.h"
#include "passes/partition/recompute.h"
#include "passes/pipeline/pipeline.h"
#include "runtime/base/error/user_error.h"

namespace baton::registry {

#define GEN_PASS_DECL
#include "passes/registry/passes.h.inc"
#define GEN_PASS_DEF_FREEZE
#define GEN_PASS_DEF_FINDLOSS
#define GEN_PASS_DEF_SIMPLIFY
#define GEN_PASS_DEF_GENERALIZEBATCHSIZE
#define GEN_PASS_DEF_SEPARATESAMPLES
#define GEN_PASS_DEF_ASSIGNWEIGHTTYPES
#define GEN_PASS_DEF_DIFFERENTIATE
#define GEN_PASS_DEF_SPLITAT
#define GEN_PASS_DEF_MARKRECOMPUTATION
#define GEN_PASS_DEF_PLANSTAGES
#define GEN_PASS_DEF_OUTLINE
#define GEN_PASS_DEF_DISTRIBUTE
#define GEN_PASS_DEF_SPLITTENSORS
#define GEN_PASS_DEF_SHARESTATISTICS
#define GEN_PASS_DEF_SHARDWEIGHTS
#define GEN_PASS_DEF_FUSEACCUMULATIONS
#define GEN_PASS_DEF_MARKCHAINS
#define GEN_PASS_DEF_MARKQUANTIZED
#define GEN_PASS_DEF_PACKWEIGHTS
#define GEN_PASS_DEF_FUSECHAINS
#define GEN_PASS_DEF_NAMEMASKS
#define GEN_PASS_DEF_DROPTOKENS
#define GEN_PASS_DEF_USEFLASH
#define GEN_PASS_DEF_DECOMPOSENORMS
#define GEN_PASS_DEF_MARKREMATERIALIZED
#define GEN_PASS_DEF_FUSEHEAD
#define GEN_PASS_DEF_MASKSELECTIONS
#define GEN_PASS_DEF_SINKUPDATES
#define GEN_PASS_DEF_REDUCEEARLY
#define GEN_PASS_DEF_TILEHEADS
#define GEN_PASS_DEF_TILEGRADIENTS
#define GEN_PASS_DEF_RAISEEXPERTS
#define GEN_PASS_DEF_COUNTROUTEDTOKENS
#define GEN_PASS_DEF_SHARDEXPERTS
#include "passes/registry/passes.h.inc"

namespace {

/// Runs the pipeline's pass of the same name with the options that `Derived` sets, and turns what that throws
/// into a diagnostic.
template <typename Derived, template <typename> typename Base>
struct Wrapper : Base<Derived> {  // NOLINT(bugprone-crtp-constructor-accessibility): MLIR constructs passes
  using Base<Derived>::Base;

  void configure(PassPipeline& /*work*/) {}
  void run(PassPipeline& work) { work.run_pass(this->getArgument().split('-').second); }

  void runOnOperation() override {
    mlir::ModuleOp module = this->getOperation();
    try {
      PassPipeline work{.module = module, .options = {.generates_kernels = true}};
      static_cast<Derived*>(this)->configure(work);
      static_cast<Derived*>(this)->run(work);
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

struct Freeze : Wrapper<Freeze, impl::FreezeBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.freeze = *patterns; }
};

struct FindLoss : Wrapper<FindLoss, impl::FindLossBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.loss_output = unless_zero(output.getValue()); }
};

struct Simplify : Wrapper<Simplify, impl::SimplifyBase> {};

struct GeneralizeBatchSize : Wrapper<GeneralizeBatchSize, impl::GeneralizeBatchSizeBase> {};

struct SeparateSamples : Wrapper<SeparateSamples, impl::SeparateSamplesBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.cutting = always ? Cutting::always : Cutting::if_cheap; }
};

struct MaskSelections : Wrapper<MaskSelections, impl::MaskSelectionsBase> {};

struct SinkUpdates : Wrapper<SinkUpdates, impl::SinkUpdatesBase> {};

struct ReduceEarly : Wrapper<ReduceEarly, impl::ReduceEarlyBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.least_fused_scores = least; }
};

struct TileHeads : Wrapper<TileHeads, impl::TileHeadsBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.least_fused_scores = least; }
};

struct TileGradients : Wrapper<TileGradients, impl::TileGradientsBase> {};

struct SplitTensors : Wrapper<SplitTensors, impl::SplitTensorsBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.layout.tensor_parallel = std::max<int>(1, degree); }
};

struct NameMasks : Wrapper<NameMasks, impl::NameMasksBase> {};

struct DropTokens : Wrapper<DropTokens, impl::DropTokensBase> {};

struct UseFlash : Wrapper<UseFlash, impl::UseFlashBase> {};

struct DecomposeNorms : Wrapper<DecomposeNorms, impl::DecomposeNormsBase> {
  static void configure(PassPipeline& work) { work.options.is_for_gpu = true; }
};

struct MarkRematerialized : Wrapper<MarkRematerialized, impl::MarkRematerializedBase> {
  static void configure(PassPipeline& work) { work.options.is_for_gpu = true; }
};

struct FuseHead : Wrapper<FuseHead, impl::FuseHeadBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.least_fused_scores = least; }
};

struct AssignWeightTypes : Wrapper<AssignWeightTypes, impl::AssignWeightTypesBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.masters = masters; }
};

struct Differentiate : Wrapper<Differentiate, impl::DifferentiateBase> {};

struct RaiseExperts : Wrapper<RaiseExperts, impl::RaiseExpertsBase> {};

struct CountRoutedTokens : Wrapper<CountRoutedTokens, impl::CountRoutedTokensBase> {};

struct ShardExperts : Wrapper<ShardExperts, impl::ShardExpertsBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.layout.expert_parallel = std::max<int>(1, degree); }
};

struct SplitAt : Wrapper<SplitAt, impl::SplitAtBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.split_at = *paths; }
};

struct PlanStages : Wrapper<PlanStages, impl::PlanStagesBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) {
    work.options.layout = {.stages = unless_zero<int>(stages),
                           .microbatches = unless_zero<int>(microbatches),
                           .schedule = schedule,
                           .replicas = *replicas,
                           .memory = unless_zero<std::int64_t>(memory)};
  }
};

struct Outline : Wrapper<Outline, impl::OutlineBase> {};

struct ShareStatistics : Wrapper<ShareStatistics, impl::ShareStatisticsBase> {
  static void configure(PassPipeline& work) {
    work.layout.arrangement = {.replicas = {2}, .whole_statistics = true};
  }
};

struct ShardWeights : Wrapper<ShardWeights, impl::ShardWeightsBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) {
    work.layout.arrangement.shard = values ? Sharding::full : Sharding::gradients;
  }
};

struct Distribute : Wrapper<Distribute, impl::DistributeBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) {
    if (!replicas.empty()) work.layout.arrangement.replicas = *replicas;
    work.options.costs.device.devices_per_node = unless_zero(static_cast<int>(devices_per_node));
  }
};

struct FuseAccumulations : Wrapper<FuseAccumulations, impl::FuseAccumulationsBase> {};

struct MarkQuantized : Wrapper<MarkQuantized, impl::MarkQuantizedBase> {
  using Wrapper::Wrapper;
  void configure(PassPipeline& work) { work.options.quantize = format_named(format.getValue()); }
};

struct PackWeights : Wrapper<PackWeights, impl::PackWeightsBase> {};

struct MarkChains : Wrapper<MarkChains, impl::MarkChainsBase> {};

struct FuseChains : Wrapper<FuseChains, impl::FuseChainsBase> {};

/// A step within `plan`, which only a test runs alone.
struct MarkRecomputation : Wrapper<MarkRecomputation, impl::MarkRecomputationBase> {
  using Wrapper::Wrapper;
  void run(PassPipeline& work) {
    mark_recomputation(Blocks(work.module), work.options.costs, ir::batch_size_of(work.module), share);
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
  register_all<Freeze, FindLoss, Simplify, GeneralizeBatchSize, SeparateSamples, AssignWeightTypes,
               Differentiate, SplitTensors, SplitAt, MarkRecomputation, PlanStages, Outline, ShareStatistics,
               ShardWeights, Distribute, FuseAccumulations, MarkChains, FuseChains, NameMasks, DropTokens,
               MaskSelections, SinkUpdates, ReduceEarly, TileHeads, TileGradients, FuseHead, RaiseExperts,
               CountRoutedTokens, ShardExperts, UseFlash, DecomposeNorms, MarkRematerialized, MarkQuantized,
               PackWeights>();
}
