#include "passes/layout/search.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <exception>
#include <numeric>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/distribute/distribute.h"
#include "passes/layout/amounts.h"
#include "passes/layout/grids.h"
#include "passes/partition/outline.h"
#include "passes/replicas/shard_weights.h"
#include "passes/replicas/share_statistics.h"
#include "passes/tensor/split_tensors.h"
#include "runtime/error/user_error.h"
#include "runtime/program/sharding.h"

namespace baton {
namespace {

using Replicas = std::vector<int>;

/// Tensor parallelism waits at every layer, which the simulation prices too kindly.
constexpr double kLeastGainOfSplitting = 1.15;
constexpr double kLeastGain = 1.01;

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
  for (const RankEstimate& rank : plan.ranks)
    peak = std::max(peak, rank.state_bytes + rank.peak_activation_bytes);
  return peak;
}

std::int64_t excess_of(const Layout& layout, const LayoutRequest& request) {
  return request.memory ? std::max<std::int64_t>(0, layout.fullest_rank().total() - *request.memory) : 0;
}

class Search {
 public:
  Search(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request)
      : variants_(module, costs),
        request_(request),
        grids_(grids_of(request, variants_.named_cuts().size(), ir::parts_of(module))) {}

  /// If nothing fits, the layout that needs the least memory.
  Layout best() {
    try_all();
    if (!request_.statistics && (!best_ || !fits(*best_)) && takes_whole_statistics(grids_.front())) {
      whole_statistics_failed_ = true;
      try_all();
    }
    if (!best_) std::rethrow_exception(refusal_);
    return std::move(*best_);
  }

  /// Whether some arrangement may fit, with a step shorter than `seconds`.
  bool may_beat(double seconds) {
    bool may = false;
    for (const Arrangement& arrangement : arrangements())
      unless_refused(
          [&] { may = may || planner_for(arrangement).outlook(request_.memory).step_seconds < seconds; });
    return may;
  }

  /// The simplest first.
  std::vector<Arrangement> arrangements() const {
    std::vector<Arrangement> all;
    for (const Replicas& replicas : grids_) {
      for (const Sharding shard : shardings_to_try(request_, replicas)) {
        for (const double share : shares_to_try(request_))
          all.push_back({replicas, shard, share, takes_whole_statistics(replicas)});
      }
    }
    return all;
  }

  StagePlanner planner_for(const Arrangement& arrangement) { return {variants_, request_, arrangement}; }

  Layout realise(const StagePlanner& planner, const Arrangement& arrangement, Plan plan) const {
    Layout layout{.arrangement = arrangement, .plan = std::move(plan)};
    layout.module = planner.apply(layout.plan);
    const mlir::OwningOpRef<mlir::ModuleOp> lowered = layout.module->clone();
    outline_stages(*lowered);
    if (arrangement.whole_statistics && arrangement.replicas.front() > 1) share_statistics(*lowered);
    shard_weights(*lowered, arrangement.shard);
    distribute(*lowered, {.replicas = arrangement.replicas});
    layout.memory = plan_memory(*lowered, request_.optimizer_states, arrangement.shard);
    return layout;
  }

  bool fits(const Layout& layout) const { return excess(layout) == 0; }

 private:
  std::int64_t excess(const Layout& layout) const { return excess_of(layout, request_); }

  bool takes_whole_statistics(const Replicas& replicas) const {
    if (variants_.limits().batch_norm.empty()) return false;
    if (request_.statistics) return request_.statistics == Statistics::whole;
    return replicas.size() == 1 && request_.microbatches <= 1 && !whole_statistics_failed_;
  }

  void try_all() {
    constexpr std::size_t kMostUnitsPlanned = 20'000;
    const std::vector<Arrangement> all = arrangements();
    if (all.size() > 1 && all.size() * variants_.units().count() > kMostUnitsPlanned)
      return try_promising(all);
    for (const Replicas& replicas : grids_) unless_refused([&] { try_all_on(replicas); });
  }

  /// Returns whether `found` is the better. A later candidate is less simple, so it must gain something.
  bool keep_better(std::optional<Layout>& best, Layout found) const {
    const bool better = !best || std::pair(excess(found), found.plan.step_seconds * kLeastGain) <
                                     std::pair(excess(*best), best->plan.step_seconds);
    if (better) best = std::move(found);
    return better;
  }

  void unless_refused(const std::function<void()>& attempt) {
    try {
      attempt();
    } catch (const UserError&) {
      refusal_ = std::current_exception();
    }
  }

  void try_all_on(const Replicas& replicas) {
    for (const Sharding shard : shardings_to_try(request_, replicas)) {
      Layout found = best_recomputation(
          {.replicas = replicas, .shard = shard, .whole_statistics = takes_whole_statistics(replicas)});
      const bool enough = fits(found) && found.arrangement.recomputed_share == 0;
      keep_better(best_, std::move(found));
      if (enough) return;
    }
  }

  /// A large model takes seconds for each arrangement, so only those with the best outlook are planned.
  void try_promising(const std::vector<Arrangement>& all) {
    constexpr int kEnoughThatFit = 2;
    constexpr int kMostThatMiss = 3;
    std::vector<std::pair<Outlook, const Arrangement*>> ranked;
    for (const Arrangement& arrangement : all)
      unless_refused(
          [&] { ranked.emplace_back(planner_for(arrangement).outlook(request_.memory), &arrangement); });
    if (ranked.empty()) return;
    // It is the last resort whatever the budget is, so a budget of what it needs is sure to be met.
    const Arrangement& leanest =
        *std::ranges::min(ranked, {}, [](const auto& entry) { return entry.first.least_bytes; }).second;
    std::ranges::stable_sort(
        ranked, {}, [](const auto& entry) { return std::pair(entry.first.step_seconds, entry.second); });

    int fitting = 0;
    int missing = 0;
    const auto attempt = [&](const Arrangement& arrangement) {
      unless_refused([&] {
        StagePlanner planner = planner_for(arrangement);
        Layout found = within_budget(planner, realise(planner, arrangement, planner.plan(request_.memory)));
        ++(fits(found) ? fitting : missing);
        keep_better(best_, std::move(found));
      });
    };
    for (const auto& [outlook, arrangement] : ranked) {
      const double to_beat = fitting > 0 ? best_->plan.step_seconds / kLeastGain : INFINITY;
      if (outlook.step_seconds >= to_beat || fitting == kEnoughThatFit || missing == kMostThatMiss) break;
      attempt(*arrangement);
    }
    if (fitting == 0) attempt(leanest);
  }

  Layout best_recomputation(Arrangement arrangement) {
    std::optional<Layout> best;
    for (const double share : shares_to_try(request_)) {
      arrangement.recomputed_share = share;
      StagePlanner planner = planner_for(arrangement);
      Plan unbounded = planner.plan(std::nullopt);
      // Recomputing more only gets slower.
      if (best && fits(*best) && unbounded.step_seconds >= best->plan.step_seconds) break;
      keep_better(best, within_budget(planner, realise(planner, arrangement, std::move(unbounded))));
    }
    return std::move(*best);
  }

  /// The planner leaves out short-lived tensors, so its budget is lowered by what the memory plan adds.
  Layout within_budget(StagePlanner& planner, Layout layout) const {
    constexpr int kAttempts = 5;
    for (int attempt = 0; attempt < kAttempts && !fits(layout); ++attempt) {
      const std::int64_t estimate = estimated_peak(layout.plan);
      // What was left out mostly shrinks with the micro-batches, so all but the last attempts hope for that.
      const std::int64_t budget =
          std::min(*request_.memory, estimate - (excess(layout) / (attempt < 2 ? 4 : 1)) - 1);
      Plan plan = planner.plan(std::max<std::int64_t>(0, budget));
      if (!plan.fits) break;
      layout = realise(planner, layout.arrangement, std::move(plan));
    }
    // This does not depend on the budget, so a budget of what it needs is sure to be met.
    return fits(layout) ? std::move(layout) : realise(planner, layout.arrangement, planner.plan(0));
  }

  Variants variants_;
  const LayoutRequest& request_;
  std::vector<Replicas> grids_;
  std::optional<Layout> best_;
  std::exception_ptr refusal_;
  bool whole_statistics_failed_ = false;
};

/// Tries tensor parallelism where it is left open. If nothing fits, gives the layout that needs the least
/// memory.
Layout best_layout(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                   const Splitting& splitting) {
  constexpr double kLeastShareSplit = 0.5;
  std::optional<Layout> best;
  std::exception_ptr refusal;
  const auto attempt = [&](mlir::ModuleOp candidate) {
    try {
      Search search(candidate, costs, request);
      const bool has_fit = best && excess_of(*best, request) == 0;
      if (has_fit && !search.may_beat(best->plan.step_seconds / kLeastGainOfSplitting)) return false;
      Layout found = search.best();
      if (!best || std::pair(excess_of(found, request), found.plan.step_seconds * kLeastGainOfSplitting) <
                       std::pair(excess_of(*best, request), best->plan.step_seconds)) {
        best = std::move(found);
        return true;
      }
      return !has_fit;
    } catch (const UserError&) {
      if (!refusal) refusal = std::current_exception();
      return true;
    }
  };
  attempt(module);
  // Each degree costs more than the one before, so one that gains nothing ends the search.
  for (const int parts :
       splitting ? open_parts(request, costs.device.devices_per_node) : std::vector<int>()) {
    const mlir::OwningOpRef<mlir::ModuleOp> split = splitting(parts);
    if (split_share(*split) < kLeastShareSplit || !attempt(*split)) break;
  }
  if (!best) std::rethrow_exception(refusal);
  return std::move(*best);
}

[[noreturn]] void refuse_budget(const Layout& least, const LayoutRequest& request) {
  const RankMemory& rank = least.fullest_rank();
  std::string problem =
      fmt::format("no plan fits --memory {}: the least that would do is {}, for rank {}",
                  bytes_text(*request.memory), bytes_text(rank.total()), &rank - least.memory.data());
  for (const auto& [name, bytes] : {std::pair("weights", rank.weights),
                                    {"gradients", rank.gradients},
                                    {"optimizer state", rank.optimizer},
                                    {"activations", rank.activations},
                                    {"messages", rank.messages},
                                    {"the batch", rank.batch}}) {
    if (bytes > 0) problem += fmt::format("\n  {:16}{:>10}", name, bytes_text(bytes));
  }
  std::string enough = bytes_text(rank.total());
  std::erase(enough, ' ');
  std::vector<std::string> remedies = {"--memory " + enough,
                                       request.devices ? "more --devices" : "more --stages"};
  if (request.recompute == Recompute::none) remedies.emplace_back("--recompute auto");
  remedies.emplace_back(request.microbatches ? "more --microbatches" : "a smaller --batch-size");
  if (request.schedule != "auto") remedies.emplace_back("--schedule auto");
  if (least.arrangement.shard != Sharding::full) {
    remedies.emplace_back(std::ranges::max(least.arrangement.replicas) > 1 ? "--shard full"
                                                                           : "--replicas with --shard full");
  }
  if (!request.devices && !request.parts) remedies.emplace_back("--tensor-parallel 2");
  if (rank.optimizer > 0) remedies.emplace_back("--optimizer sgd");
  throw UserError(problem, fmt::format("pass {}", fmt::join(remedies, ", or ")));
}

}  // namespace

const RankMemory& Layout::fullest_rank() const {
  return *std::ranges::max_element(memory, {}, &RankMemory::total);
}

Layout choose_layout(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                     const Splitting& splitting) {
  Layout layout = best_layout(module, costs, request, splitting);
  if (excess_of(layout, request) > 0) refuse_budget(layout, request);
  return layout;
}

std::vector<Layout> compare_layouts(mlir::ModuleOp module, const CostModel& costs,
                                    const LayoutRequest& request, const Splitting& splitting) {
  LayoutRequest any_schedule = request;
  any_schedule.schedule = "auto";
  std::optional<Layout> chosen;
  if (any_schedule.memory || any_schedule.devices)
    chosen = best_layout(module, costs, any_schedule, splitting);
  mlir::OwningOpRef<mlir::ModuleOp> split;
  if (chosen && ir::parts_of(*chosen->module) != ir::parts_of(module))
    split = splitting(ir::parts_of(*chosen->module));
  Search search(split ? *split : module, costs, any_schedule);
  const Arrangement arrangement = chosen ? chosen->arrangement : search.arrangements().front();
  StagePlanner planner = search.planner_for(arrangement);
  std::vector<Layout> layouts;
  for (Plan& plan : planner.compare(any_schedule.memory))
    layouts.push_back(search.realise(planner, arrangement, std::move(plan)));
  if (chosen) layouts.back() = std::move(*chosen);
  return layouts;
}

}  // namespace baton
