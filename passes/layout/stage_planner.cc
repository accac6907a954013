#include "passes/layout/stage_planner.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "passes/layout/amounts.h"
#include "passes/partition/cuts.h"
#include "passes/partition/outline.h"
#include "passes/schedule/named.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// With this many micro-batches a stage, even 1F1B is idle for only a ninth of a step.
constexpr std::int64_t kMicrobatchesPerStage = 8;
/// Baton does not choose to take batch statistics from fewer samples.
constexpr std::int64_t kLeastSamplesForStatistics = 4;

/// Putting off the weight phase keeps every layer's input and gradient, which undoes recomputation.
bool joins_weight_phase(const LayoutRequest& request, const Arrangement& arrangement) {
  const bool asked_apart = request.schedule.starts_with("zb-") || request.schedule == "dualpipe-v";
  return arrangement.replicas.size() == 1 || (arrangement.recomputed_share > 0 && !asked_apart);
}

void check_division(const BatchLimits& limits, std::int64_t batch_size, int replicas, int microbatches) {
  const std::int64_t parts = std::int64_t{replicas} * microbatches;
  if (parts > 1 && !limits.coupling.empty()) {
    throw UserError(
        fmt::format("cannot cut the batch into {}: {}", counted(parts, "micro-batch"), limits.coupling),
        limits.has_unraised_experts
            ? fmt::format("pass --microbatches 1 and no --replicas, or {}", ir::kHowToRoute)
            : "pass --microbatches 1 and no --replicas, and spread the model with --stages or "
              "--tensor-parallel");
  }
  if (limits.least_samples > 1 && parts * limits.least_samples > batch_size) {
    throw UserError(
        fmt::format("batch norm in {} needs {} samples in a micro-batch, but {} would be cut into {}",
                    limits.batch_norm, limits.least_samples, counted(batch_size, "sample"),
                    counted(parts, "micro-batch")),
        fmt::format("pass --batch-size {} or more, or fewer --microbatches or --replicas",
                    parts * limits.least_samples));
  }
}

void check_whole_statistics(const BatchLimits& limits, const LayoutRequest& request,
                            const std::vector<int>& replicas) {
  if (request.microbatches > 1) {
    throw UserError(
        fmt::format("batch norm in {} takes its statistics from the whole batch, which cannot be cut "
                    "into {}: all would have to wait for each other at every layer",
                    limits.batch_norm, counted(*request.microbatches, "micro-batch")),
        "pass --replicas in place of --microbatches; or --batch-norm microbatch for the statistics "
        "of each micro-batch, which is another update than one device's");
  }
  if (std::ranges::min(replicas) != std::ranges::max(replicas)) {
    throw UserError(
        fmt::format(
            "batch norm in {} takes its statistics from the whole batch, which cannot go with unequal "
            "--replicas: a stage with fewer would have several micro-batches",
            limits.batch_norm),
        "give every stage as many replicas, or pass --batch-norm microbatch");
  }
}

/// Whether the first chunk's stage runs each of its Ws straight after the B. No other stage waits for that B.
bool first_chunk_never_waits(const Schedule& schedule) {
  const Task* previous = nullptr;
  for (const Task& task : schedule.tasks) {
    if (schedule.stage_of_chunk[task.chunk] != schedule.stage_of_chunk.front()) continue;
    const bool after_first_backward =
        previous != nullptr && previous->chunk == 0 && previous->phase == Phase::backward;
    if (after_first_backward && (task.chunk != 0 || task.phase != Phase::weight)) return false;
    previous = &task;
  }
  return true;
}

}  // namespace

StagePlanner::StagePlanner(Variants& variants, const LayoutRequest& request, const Arrangement& arrangement) {
  const int width = std::ranges::max(arrangement.replicas);
  const mlir::ModuleOp module = variants.blocks().module();
  const BatchLimits& limits = variants.limits();
  const int with_own_samples = width / ir::context_parallel_of(module);
  check_division(limits, ir::batch_size_of(module), with_own_samples, request.microbatches.value_or(1));

  if (arrangement.whole_statistics) check_whole_statistics(limits, request, arrangement.replicas);

  request_.samples = llvm::divideCeilSigned(ir::batch_size_of(module), std::int64_t{with_own_samples});
  request_.sequence_chunks = ir::sequence_chunks_of(module);
  request_.stages = static_cast<int>(arrangement.replicas.size());
  request_.chunks_per_stage = request.chunks;
  request_.microbatches = arrangement.whole_statistics ? 1 : request.microbatches;
  request_.schedule = request.schedule;
  request_.cuts = variants.named_cuts();
  request_.ranks_meet = request.ranks_meet;
  request_.has_whole_region = ir::gathers_for_gradients(module);
  // Whoever asks for more micro-batches than fill the pipeline, and gives no budget, wants to save memory.
  request_.avoids_gpipe =
      request_.has_whole_region && !request.memory && request_.microbatches > request_.stages;
  for (const int replicas : arrangement.replicas)
    request_.load.push_back(static_cast<double>(width) / replicas);

  std::int64_t most = request.memory ? request_.samples : kMicrobatchesPerStage * request_.stages;
  if (!limits.batch_norm.empty()) most = std::min(most, request_.samples / kLeastSamplesForStatistics);
  if (!limits.coupling.empty()) most = 1;
  request_.most_microbatches = static_cast<int>(std::clamp<std::int64_t>(most, 1, request_.samples));

  const std::int64_t typical_samples =
      std::max<std::int64_t>(1, request_.samples / request.microbatches.value_or(request_.stages));
  variant_ = &variants.recomputing(arrangement.recomputed_share, typical_samples);
  options_ = {.state = {request.optimizer_states, arrangement.shard, width},
              .links = variants.costs().device.links_for(
                  request_.stages, width, ir::tensor_parallel_of(module), ir::expert_parallel_of(module)),
              .joined = joins_weight_phase(request, arrangement)};
  request_.chain_at = [this](std::int64_t samples) { return variant_->chains.at(samples, options_); };
}

Outlook StagePlanner::outlook(std::optional<std::int64_t> memory) {
  request_.memory = memory;
  return outlook_of(request_,
                    [&](std::int64_t samples) { return variant_->chains.folded_at(samples, options_); });
}

Plan StagePlanner::plan(std::optional<std::int64_t> memory) {
  request_.memory = memory;
  return make_plan(request_);
}

std::vector<Plan> StagePlanner::compare(std::optional<std::int64_t> memory) {
  request_.memory = memory;
  return compare_schedules(request_);
}

Overheads StagePlanner::overheads(const Plan& plan) const {
  Overheads overheads =
      variant_->chains.overheads(llvm::divideCeilSigned(request_.samples, std::int64_t{plan.microbatches}),
                                 plan.microbatches * request_.sequence_chunks, options_);
  if (request_.has_whole_region && runs_forwards_first(plan.schedule_name, plan.microbatches))
    overheads.summing_seconds = 0;
  return overheads;
}

mlir::OwningOpRef<mlir::ModuleOp> StagePlanner::apply(const Plan& plan) const {
  mlir::OwningOpRef<mlir::ModuleOp> planned = variant_->module->clone();
  const Blocks blocks(*planned);
  mark_cuts(blocks, plan.cuts);
  if (options_.joined || plan.cuts.empty()) {
    join_weight_phase(blocks, blocks.count());
  } else if (first_chunk_never_waits(plan.schedule)) {
    join_weight_phase(blocks, plan.cuts.front());
  }
  return planned;
}

}  // namespace baton
