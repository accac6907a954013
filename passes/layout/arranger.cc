#include "passes/layout/arranger.h"

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/distribute/placement.h"
#include "passes/layout/grids.h"
#include "passes/partition/outline.h"
#include "passes/replicas/shard_weights.h"
#include "passes/replicas/share_statistics.h"
#include "runtime/program/sharding.h"

namespace baton {
namespace {

using Replicas = std::vector<int>;

std::vector<double> shares_to_try(const LayoutRequest& request) {
  if (request.recompute == Recompute::full) return {1};
  if (request.recompute == Recompute::none || !request.memory) return {0};
  return {0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1};
}

std::vector<Sharding> shardings_to_try(const LayoutRequest& request, const Replicas& replicas) {
  if (request.shard) return {effective_sharding(*request.shard, replicas)};
  if (!request.devices || !request.memory || std::ranges::max(replicas) == 1) return {Sharding::none};
  return {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::full};
}

std::int64_t estimated_peak(const Plan& plan) {
  std::int64_t peak = 0;
  for (const StageEstimate& stage : plan.stages)
    peak = std::max(peak, stage.state_bytes + stage.peak_activation_bytes);
  return peak;
}

}  // namespace

Arranger::Arranger(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request)
    : variants_(module, costs),
      request_(request),
      grids_(grids_of(request, variants_.named_cuts().size(), degrees_of(module),
                      ir::expert_parallel_of(module))) {}

std::vector<Arrangement> Arranger::arrangements_on(const Replicas& replicas) const {
  const bool whole_statistics =
      !variants_.limits().batch_norm.empty() && request_.statistics != Statistics::microbatch;
  std::vector<Arrangement> all;
  for (const Sharding shard : shardings_to_try(request_, replicas)) {
    for (const double share : shares_to_try(request_))
      all.push_back({replicas, shard, share, whole_statistics});
  }
  return all;
}

Outlook Arranger::outlook(const Arrangement& arrangement) {
  return StagePlanner(variants_, request_, arrangement).outlook(request_.memory);
}

Layout Arranger::plan(const Arrangement& arrangement) {
  StagePlanner planner(variants_, request_, arrangement);
  return within_budget(planner, realise(planner, arrangement, planner.plan(request_.memory)));
}

Layout Arranger::leanest(const Arrangement& arrangement) {
  StagePlanner planner(variants_, request_, arrangement);
  return realise(planner, arrangement, planner.plan(0));
}

Layout Arranger::best_on(const Replicas& replicas) {
  std::optional<Layout> best;
  for (const Arrangement& arrangement : arrangements_on(replicas)) {
    if (arrangement.recomputed_share != shares_to_try(request_).front()) continue;
    Layout found = best_recomputation(arrangement);
    const bool enough = fits(found) && found.arrangement.recomputed_share == 0;
    keep_better(best, std::move(found));
    if (enough) break;
  }
  return std::move(best).value();
}

std::vector<Layout> Arranger::compare(const Arrangement& arrangement) {
  StagePlanner planner(variants_, request_, arrangement);
  std::vector<Layout> layouts;
  for (Plan& plan : planner.compare(request_.memory)) {
    Layout& layout = layouts.emplace_back(realise(planner, arrangement, std::move(plan)));
    layout.plan.schedule.tasks = std::vector<Task>();
    for (StageMemory& stage : layout.memory) stage.calls = std::vector<CallMemory>();
  }
  return layouts;
}

void Arranger::keep_better(std::optional<Layout>& best, Layout found) const {
  if (!best || std::pair(found.excess_over(request_.memory), found.plan.step_seconds * kLeastGain) <
                   std::pair(best->excess_over(request_.memory), best->plan.step_seconds))
    best = std::move(found);
}

Layout Arranger::realise(const StagePlanner& planner, const Arrangement& arrangement, Plan plan) const {
  Layout layout{.arrangement = arrangement, .plan = std::move(plan), .grid = {arrangement.replicas}};
  layout.module = planner.apply(layout.plan);
  layout.overheads = planner.overheads(layout.plan);
  const std::vector<int>& stage_of_chunk = layout.plan.schedule.stage_of_chunk;
  const mlir::OwningOpRef<mlir::ModuleOp> lowered = layout.module->clone();
  outline_chunks(*lowered);
  if (arrangement.whole_statistics && arrangement.replicas.front() > 1) share_statistics(*lowered);
  shard_weights(*lowered, stage_of_chunk, arrangement.shard);
  layout.memory =
      plan_memory(*lowered, layout.plan, arrangement.replicas, request_.optimizer_states, arrangement.shard);
  if (const std::optional<int> per_node = variants_.costs().device.devices_per_node)
    layout.grid = place_ranks(*lowered, stage_of_chunk, arrangement.replicas, *per_node);
  return layout;
}

Layout Arranger::best_recomputation(Arrangement arrangement) {
  std::optional<Layout> best;
  for (const double share : shares_to_try(request_)) {
    arrangement.recomputed_share = share;
    StagePlanner planner(variants_, request_, arrangement);
    Plan unbounded = planner.plan(std::nullopt);
    // Recomputing more only gets slower.
    if (best && fits(*best) && unbounded.step_seconds >= best->plan.step_seconds) break;
    Layout found = within_budget(planner, realise(planner, arrangement, std::move(unbounded)));
    keep_better(best, fits(found) ? std::move(found) : leanest(arrangement));
  }
  return std::move(*best);
}

/// The planner leaves out short-lived tensors, so its budget is lowered by what the memory plan adds.
Layout Arranger::within_budget(StagePlanner& planner, Layout layout) const {
  constexpr int kAttempts = 5;
  for (int attempt = 0; attempt < kAttempts && !fits(layout); ++attempt) {
    const std::int64_t estimate = estimated_peak(layout.plan);
    // What was left out mostly shrinks with the micro-batches, so all but the last attempts hope for that.
    const bool may_shrink =
        attempt < 2 &&
        std::int64_t{layout.plan.microbatches} * std::ranges::max(layout.arrangement.replicas) <
            ir::batch_size_of(*layout.module) * ir::context_parallel_of(*layout.module);
    const std::int64_t budget = std::min(
        *request_.memory, estimate - (layout.excess_over(request_.memory) / (may_shrink ? 4 : 1)) - 1);
    Plan plan = planner.plan(std::max<std::int64_t>(0, budget));
    if (!plan.fits) break;
    layout = realise(planner, layout.arrangement, std::move(plan));
  }
  return layout;
}

}  // namespace baton
