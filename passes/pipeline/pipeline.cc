#include "passes/pipeline/pipeline.h"

#include <algorithm>
#include <array>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/own_derivatives.h"
#include "passes/distribute/placement.h"
#include "passes/distribute/schedule_op.h"
#include "passes/experts/raise_experts.h"
#include "passes/experts/routed_tokens.h"
#include "passes/experts/shard_experts.h"
#include "passes/freeze/freeze.h"
#include "passes/fusion/fuse.h"
#include "passes/gpu/decompose_norms.h"
#include "passes/gpu/mark_rematerialized.h"
#include "passes/heads/fuse_head.h"
#include "passes/heads/reduce_early.h"
#include "passes/heads/tile_heads.h"
#include "passes/loss/find_loss.h"
#include "passes/partition/cuts.h"
#include "passes/partition/outline.h"
#include "passes/precision/weight_types.h"
#include "passes/quantize/mark_quantized.h"
#include "passes/quantize/pack_weights.h"
#include "passes/replicas/shard_weights.h"
#include "passes/replicas/share_statistics.h"
#include "passes/samples/generalize_batch_size.h"
#include "passes/selection/mask_selections.h"
#include "passes/simplify/simplify.h"
#include "passes/simplify/sink_updates.h"
#include "passes/tensor/split_tensors.h"
#include "passes/tokens/attention.h"
#include "passes/tokens/drop_tokens.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

struct Pass {
  std::string_view phase;
  std::string_view name;
  void (*run)(PassPipeline&);
};

void mark_device(PassPipeline& work) {
  const mlir::UnitAttr yes = mlir::UnitAttr::get(work.module.getContext());
  if (work.options.is_for_gpu) work.module->setAttr(ir::kForGpu, yes);
  if (work.options.is_for_gpu) {
    constexpr std::int64_t kShareOfMemory = 32;
    constexpr std::int64_t kUsualMemory = std::int64_t{64} << 30;
    const std::int64_t bytes = work.options.layout.memory.value_or(kUsualMemory) / kShareOfMemory;
    ir::set_integer_attribute(work.module, kKeptScores, static_cast<int>(bytes >> 20));
  }
  if (work.options.fused_dropout) work.module->setAttr(ir::kFusedDropout, yes);
}

void split(PassPipeline& work) {
  if (work.options.costs.table || work.options.layout.devices) work.unsplit = work.module.clone();
  const auto [tensor_parallel, context_parallel, sequence_chunks] = work.options.layout.degrees();
  if (context_parallel > 1) ir::set_integer_attribute(work.module, ir::kContextParallel, context_parallel);
  if (sequence_chunks > 1) ir::set_integer_attribute(work.module, ir::kSequenceChunks, sequence_chunks);
  split_tensors(work.module, tensor_parallel);
}

void drop(PassPipeline& work) {
  const PassOptions& options = work.options;
  if (!options.drops_tokens && ir::sequence_parts_of(work.module) > 1)
    throw UserError("--context-parallel and --sequence-chunks deal out the tokens that can reach the loss",
                    "leave out --keep-positions");
  if (!options.drops_tokens) return;
  work.token_notes = drop_tokens(
      work.module, options.sample_batches ? options.sample_batches() : std::vector<tokens::Batch>());
}

void plan(PassPipeline& work) {
  work.layout = choose_layout(work.module, work.options.costs, work.options.layout, work.splitting());
  const mlir::OwningOpRef<mlir::ModuleOp> planned = work.layout.module->clone();
  work.module.getBodyRegion().takeBody(planned.get().getBodyRegion());
  work.module->setAttrs(planned.get()->getAttrDictionary());
  add_schedule(work.module, work.layout.plan);
}

void share(PassPipeline& work) {
  const Arrangement& arrangement = work.layout.arrangement;
  if (arrangement.whole_statistics && arrangement.replicas.front() > 1) share_statistics(work.module);
}

void add_ranks(PassPipeline& work) {
  const std::vector<int>& replicas = work.layout.arrangement.replicas;
  const std::optional<int> per_node = work.options.costs.device.devices_per_node;
  distribute(work.module,
             per_node ? place_ranks(work.module, schedule_of(work.module).getStages(), replicas, *per_node)
                      : Grid{.replicas = replicas});
}

constexpr auto kPasses = std::to_array<Pass>({
    {"trace", "mark-device", mark_device},
    {"trace", "freeze", [](PassPipeline& work) { work.frozen = freeze(work.module, work.options.freeze); }},
    {"loss", "find-loss",
     [](PassPipeline& work) { find_loss(work.module, work.options.loss_output, work.options.predicts); }},
    {"simplify", "mask-selections", [](PassPipeline& work) { mask_selections(work.module); }},
    {"simplify", "simplify", [](PassPipeline& work) { simplify(work.module); }},
    {"simplify", "raise-experts",
     [](PassPipeline& work) {
       raise_experts(work.module);
       simplify(work.module);
     }},
    {"simplify", "sink-updates", [](PassPipeline& work) { sink_updates(work.module); }},
    {"simplify", "generalize-batch-size", [](PassPipeline& work) { generalize_batch_size(work.module); }},
    {"simplify", "mark-quantized",
     [](PassPipeline& work) {
       const PassOptions& options = work.options;
       mark_quantized(work.module, options.stored_quantizations, options.quantize, options.forward_only);
     }},
    {"rows", "separate-samples",
     [](PassPipeline& work) { work.unlogged = separate_samples(work.module, work.options.cutting); }},
    {"rows", "reduce-early",
     [](PassPipeline& work) { reduce_early(work.module, work.options.least_fused_scores); }},
    {"tensor", "split-tensors", split},
    {"positions", "name-masks", [](PassPipeline& work) { tokens::name_masks(work.module); }},
    {"positions", "drop-tokens", drop},
    {"positions", "use-flash",
     [](PassPipeline& work) { llvm::append_range(work.token_notes, tokens::use_flash(work.module)); }},
    {"positions", "fuse-head",
     [](PassPipeline& work) { fuse_head(work.module, work.options.least_fused_scores); }},
    {"positions", "tile-heads",
     [](PassPipeline& work) {
       llvm::append_range(work.token_notes, tile_heads(work.module, work.options.least_fused_scores));
     }},
    {"positions", "count-routed-tokens", [](PassPipeline& work) { count_routed_tokens(work.module); }},
    {"autodiff", "assign-weight-types",
     [](PassPipeline& work) {
       assign_weight_types(work.module, work.options.masters && !work.options.forward_only);
     }},
    {"autodiff", "decompose-norms",
     [](PassPipeline& work) {
       if (work.options.is_for_gpu && work.options.generates_kernels) decompose_norms(work.module);
     }},
    {"autodiff", "differentiate",
     [](PassPipeline& work) { differentiate(work.module, work.options.forward_only); }},
    {"autodiff", "simplify", [](PassPipeline& work) { simplify(work.module); }},
    {"autodiff", "mark-rematerialized",
     [](PassPipeline& work) {
       if (work.options.is_for_gpu && work.options.generates_kernels) mark_rematerialized(work.module);
     }},
    {"autodiff", "shard-experts",
     [](PassPipeline& work) { shard_experts(work.module, work.options.layout.expert_parallel.value_or(1)); }},
    {"autodiff", "fuse-accumulations", [](PassPipeline& work) { fuse_accumulations(work.module); }},
    {"autodiff", "tile-gradients", [](PassPipeline& work) { tile_gradients(work.module); }},
    {"autodiff", "pack-weights", [](PassPipeline& work) { pack_weights(work.module); }},
    {"autodiff", "mark-chains",
     [](PassPipeline& work) {
       if (work.options.generates_kernels) mark_chains(work.module);
     }},
    {"autodiff", "split-at",
     [](PassPipeline& work) { mark_named_cuts(work.module, work.options.split_at, work.options.modules); }},
    {"plan", "plan", plan},
    {"outline", "outline", [](PassPipeline& work) { outline_chunks(work.module); }},
    {"distribute", "share-statistics", share},
    {"distribute", "shard-weights",
     [](PassPipeline& work) {
       shard_weights(work.module, schedule_of(work.module).getStages(), work.layout.arrangement.shard);
     }},
    {"distribute", "distribute", add_ranks},
    {"fuse", "fuse-chains",
     [](PassPipeline& work) {
       if (work.options.generates_kernels) fuse_chains(work.module);
     }},
});

}  // namespace

void PassPipeline::run_phase(std::string_view phase) {
  for (const Pass& pass : kPasses) {
    if (pass.phase == phase) pass.run(*this);
  }
}

void PassPipeline::run_pass(std::string_view name) {
  std::ranges::find(kPasses, name, &Pass::name)->run(*this);
}

mlir::OwningOpRef<mlir::ModuleOp> PassPipeline::again_with(const Degrees& degrees,
                                                           std::optional<int> expert_parallel) const {
  mlir::OwningOpRef<mlir::ModuleOp> copy = unsplit.get().clone();
  PassPipeline again{.module = *copy, .options = options};
  again.options.layout.devices.reset();
  again.options.layout.tensor_parallel = degrees.tensor_parallel;
  again.options.layout.context_parallel = degrees.context_parallel;
  again.options.layout.sequence_chunks = degrees.sequence_chunks;
  again.options.layout.expert_parallel = expert_parallel;
  for (const char* phase : {"tensor", "positions", "autodiff"}) again.run_phase(phase);
  return copy;
}

Splitting PassPipeline::splitting() const {
  if (!unsplit) return nullptr;
  return [this](const Degrees& degrees) { return again_with(degrees, options.layout.expert_parallel); };
}

}  // namespace baton
