#include "passes/layout/search.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <exception>
#include <numeric>

#include "compiler/ir/structure.h"
#include "passes/distribute/distribute.h"
#include "passes/layout/amounts.h"
#include "passes/partition/outline.h"
#include "runtime/error/user_error.h"

namespace baton {
namespace {

using Replicas = std::vector<int>;

constexpr std::int64_t kMostRanks = 1 << 16;
constexpr double kLeastGain = 1.01;

Replicas grid_of(const LayoutRequest& request, int default_stages) {
  Replicas replicas = request.replicas.empty() ? Replicas{1} : request.replicas;
  if (replicas.size() == 1) {
    if (request.devices) default_stages = std::max(1, *request.devices / replicas.front());
    replicas.resize(request.stages.value_or(default_stages), replicas.front());
  } else if (request.stages && std::cmp_not_equal(*request.stages, replicas.size())) {
    throw UserError(
        fmt::format("--replicas has {} counts, but --stages is {}", replicas.size(), *request.stages),
        "give one count for all stages, or one for each");
  }
  const std::int64_t ranks = std::reduce(replicas.begin(), replicas.end(), std::int64_t{0});
  if (request.devices && ranks != *request.devices) {
    throw UserError(fmt::format("--devices is {}, but the stages and their replicas make {}",
                                *request.devices, counted(ranks, "rank")),
                    "leave out --devices, or --stages and --replicas");
  }
  if (ranks > kMostRanks) {
    throw UserError(fmt::format("{} ranks are more than the {} that Baton runs", ranks, kMostRanks),
                    "pass fewer --replicas or --stages");
  }
  return replicas;
}

/// The replica counts that the flags allow, the shortest pipeline first.
std::vector<Replicas> grids_of(std::size_t named_cuts, const LayoutRequest& request) {
  if (!request.devices || !request.replicas.empty()) {
    return {grid_of(request, static_cast<int>(named_cuts) + 1)};
  }
  std::vector<Replicas> grids;
  for (int stages = 1; stages <= *request.devices; ++stages) {
    if (*request.devices % stages == 0 && stages == request.stages.value_or(stages)) {
      grids.emplace_back(stages, *request.devices / stages);
    }
  }
  if (grids.empty()) {
    throw UserError(
        fmt::format("--devices {} is no multiple of --stages {}", *request.devices, *request.stages),
        "leave out --stages, or give each stage its count with --replicas");
  }
  return grids;
}

std::vector<double> shares_to_try(const LayoutRequest& request) {
  if (request.recompute == Recompute::full) return {1};
  if (request.recompute == Recompute::none || !request.memory) return {0};
  return {0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1};
}

std::vector<Sharding> shardings_to_try(const LayoutRequest& request, const Replicas& replicas) {
  if (request.shard) return {*request.shard};
  if (!request.devices || !request.memory || std::ranges::max(replicas) == 1) return {Sharding::none};
  return {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::full};
}

std::int64_t estimated_peak(const Plan& plan) {
  std::int64_t peak = 0;
  for (const RankEstimate& rank : plan.ranks)
    peak = std::max(peak, rank.state_bytes + rank.peak_activation_bytes);
  return peak;
}

class Search {
 public:
  Search(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request)
      : variants_(module, costs),
        request_(request),
        grids_(grids_of(variants_.named_cuts().size(), request)) {}

  /// If nothing fits, the layout that needs the least memory.
  Layout best() {
    constexpr std::size_t kMostUnitsPlanned = 20'000;
    const std::vector<Arrangement> all = arrangements();
    if (all.size() > 1 && all.size() * variants_.units().count() > kMostUnitsPlanned) {
      try_promising(all);
    } else {
      for (const Replicas& replicas : grids_) unless_refused([&] { try_all_on(replicas); });
    }
    if (!best_) std::rethrow_exception(refusal_);
    return std::move(*best_);
  }

  /// The simplest first.
  std::vector<Arrangement> arrangements() const {
    std::vector<Arrangement> all;
    for (const Replicas& replicas : grids_) {
      for (const Sharding shard : shardings_to_try(request_, replicas)) {
        for (const double share : shares_to_try(request_)) all.push_back({replicas, shard, share});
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
    distribute(*lowered, {.replicas = arrangement.replicas});
    layout.memory = plan_memory(*lowered, request_.optimizer_states, arrangement.shard);
    return layout;
  }

  bool fits(const Layout& layout) const { return excess(layout) == 0; }

 private:
  std::int64_t excess(const Layout& layout) const {
    return request_.memory ? std::max<std::int64_t>(0, layout.fullest_rank().total() - *request_.memory) : 0;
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
      Layout found = best_recomputation({.replicas = replicas, .shard = shard});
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
};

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
  if (rank.optimizer > 0) remedies.emplace_back("--optimizer sgd");
  throw UserError(problem, fmt::format("pass {}", fmt::join(remedies, ", or ")));
}

}  // namespace

const RankMemory& Layout::fullest_rank() const {
  return *std::ranges::max_element(memory, {}, &RankMemory::total);
}

Layout choose_layout(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request) {
  Search search(module, costs, request);
  Layout layout = search.best();
  if (!search.fits(layout)) refuse_budget(layout, request);
  return layout;
}

std::vector<Layout> compare_layouts(mlir::ModuleOp module, const CostModel& costs,
                                    const LayoutRequest& request) {
  LayoutRequest any_schedule = request;
  any_schedule.schedule = "auto";
  Search search(module, costs, any_schedule);
  std::optional<Layout> chosen;
  if (any_schedule.memory || any_schedule.devices) chosen = search.best();
  const Arrangement arrangement = chosen ? chosen->arrangement : search.arrangements().front();
  StagePlanner planner = search.planner_for(arrangement);
  std::vector<Layout> layouts;
  for (Plan& plan : planner.compare(any_schedule.memory))
    layouts.push_back(search.realise(planner, arrangement, std::move(plan)));
  if (chosen) layouts.back() = std::move(*chosen);
  return layouts;
}

}  // namespace baton
