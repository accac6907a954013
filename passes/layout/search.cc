#include "passes/layout/search.h"

#include <cmath>
#include <deque>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/experts/shard_experts.h"
#include "passes/layout/arranger.h"
#include "passes/layout/budget.h"
#include "passes/layout/grids.h"
#include "passes/tensor/split_tensors.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// The meshes that `baton plan` shows.
constexpr std::size_t kBestFew = 4;

/// One degree each of tensor and expert parallelism, and one grid of stages and replicas.
struct MeshCandidate {
  Arranger* arranger = nullptr;
  std::vector<int> replicas;
  std::optional<Layout> best;
};

class Search {
 public:
  Search(mlir::ModuleOp module, const CostModel& costs, LayoutRequest request, const Splitting& splitting,
         const std::vector<Degrees>& along_sequences)
      : costs_(costs), request_(std::move(request)) {
    add_with_any_experts(module);
    Degrees degrees = request_.degrees();
    for (const int tensor_parallel :
         splitting ? open_tensor_degrees(request_, costs.device.devices_per_node) : std::vector<int>()) {
      degrees.tensor_parallel = tensor_parallel;
      if (!add_split(splitting(degrees))) break;
    }
    for (const Degrees& each : along_sequences) unless_refused([&] { add_split(splitting(each)); });
    if (meshes_.empty()) std::rethrow_exception(refusal_);
  }

  /// The planned meshes, the best first. If none fits, that is the one that needs the least memory.
  std::vector<MeshCandidate*> run() {
    plan_all();
    std::vector<MeshCandidate*> ranked;
    for (MeshCandidate& mesh : meshes_) {
      if (mesh.best) ranked.push_back(&mesh);
    }
    if (ranked.empty()) std::rethrow_exception(refusal_);
    // The meshes come simplest first.
    auto best = ranked.begin();
    for (auto other = best; other != ranked.end(); ++other)
      best = beats(*(*other)->best, *(*best)->best) ? other : best;
    std::iter_swap(ranked.begin(), best);
    std::ranges::stable_sort(ranked | std::views::drop(1), {},
                             [&](const MeshCandidate* mesh) { return score_of(*mesh->best); });
    return ranked;
  }

  bool may_fit() {
    const std::vector<Prospect> all = prospects();
    return std::ranges::any_of(all,
                               [](const Prospect& each) { return std::isfinite(each.outlook.step_seconds); });
  }

 private:
  struct Prospect {
    Outlook outlook;
    MeshCandidate* mesh = nullptr;
    Arrangement arrangement;
  };

  void unless_refused(const std::function<void()>& attempt) {
    try {
      attempt();
    } catch (const UserError&) {
      if (!refusal_) refusal_ = std::current_exception();
    }
  }

  void add(mlir::ModuleOp module) {
    unless_refused([&] {
      Arranger& arranger = arrangers_.emplace_back(module, costs_, request_);
      for (const std::vector<int>& replicas : arranger.grids()) meshes_.push_back({&arranger, replicas});
    });
  }

  void add_with_any_experts(mlir::ModuleOp module) {
    add(module);
    for (const int degree : open_expert_degrees(request_, common_expert_count(module))) {
      shard_experts(*modules_.emplace_back(module.clone()), degree);
      add(*modules_.back());
    }
  }

  /// Returns false, and adds nothing, if Baton's own choice of tensor parallelism would split too little.
  bool add_split(mlir::OwningOpRef<mlir::ModuleOp> module) {
    constexpr double kLeastShareSplit = 0.5;
    if (ir::tensor_parallel_of(*module) != request_.degrees().tensor_parallel &&
        split_share(*module) < kLeastShareSplit)
      return false;
    add_with_any_experts(*modules_.emplace_back(std::move(module)));
    return true;
  }

  std::pair<std::int64_t, double> score_of(const Layout& layout, double handicap = 1) const {
    return {layout.excess_over(request_.memory), layout.plan.step_seconds * handicap};
  }

  bool beats(const Layout& later, const Layout& earlier) const {
    return score_of(later, kLeastGain) < score_of(earlier);
  }

  bool fits(const MeshCandidate& mesh) const {
    return mesh.best && mesh.best->excess_over(request_.memory) == 0;
  }

  std::size_t fitting() const {
    return std::ranges::count_if(meshes_, [&](const MeshCandidate& mesh) { return fits(mesh); });
  }

  void offer(MeshCandidate& mesh, const std::function<Layout()>& make) {
    unless_refused([&] {
      Layout found = make();
      if (!mesh.best || beats(found, *mesh.best)) mesh.best = std::move(found);
    });
  }

  void plan_all() {
    constexpr std::size_t kMostBlocksPlanned = 20'000;
    std::size_t arrangements = 0;
    for (const MeshCandidate& mesh : meshes_)
      arrangements += mesh.arranger->arrangements_on(mesh.replicas).size();
    if (arrangements > 1 &&
        arrangements * arrangers_.front().variants().blocks().count() > kMostBlocksPlanned)
      return plan_promising();
    for (MeshCandidate& mesh : meshes_) offer(mesh, [&] { return mesh.arranger->best_on(mesh.replicas); });
  }

  /// The most hopeful first.
  std::vector<Prospect> prospects() {
    std::vector<Prospect> all;
    for (auto mesh = meshes_.begin(); mesh != meshes_.end(); ++mesh) {
      for (const Arrangement& arrangement : mesh->arranger->arrangements_on(mesh->replicas))
        unless_refused([&] { all.push_back({mesh->arranger->outlook(arrangement), &*mesh, arrangement}); });
      if (mesh + 1 == meshes_.end() || mesh[1].arranger != mesh->arranger)
        mesh->arranger->variants().forget();
    }
    std::ranges::stable_sort(all, {}, [](const Prospect& each) { return each.outlook.step_seconds; });
    return all;
  }

  /// The step that another mesh must beat to be among the best `count`.
  double seconds_to_qualify(std::size_t count) const {
    std::vector<double> seconds;
    for (const MeshCandidate& mesh : meshes_) {
      if (fits(mesh)) seconds.push_back(mesh.best->plan.step_seconds);
    }
    std::ranges::sort(seconds);
    return seconds.size() < count ? INFINITY : seconds[count - 1];
  }

  /// A large model takes seconds for each arrangement, so only those with the best outlook are planned.
  void plan_promising() {
    constexpr int kMostPlanned = 10;
    constexpr int kMostAlsoRans = 6;
    constexpr int kMostOnOneMesh = 3;
    const std::vector<Prospect> all = prospects();
    const auto attempt = [&](const Prospect& prospect) {
      offer(*prospect.mesh, [&] { return prospect.mesh->arranger->plan(prospect.arrangement); });
      prospect.mesh->arranger->variants().forget();
    };
    std::map<const MeshCandidate*, int> attempts;
    int planned = 0;
    for (const Prospect& prospect : all) {
      const MeshCandidate& mesh = *prospect.mesh;
      const double hope = prospect.outlook.step_seconds * kLeastGain;
      if (hope >= seconds_to_qualify(kBestFew) ||
          planned >= (hope < seconds_to_qualify(1) ? kMostPlanned : kMostAlsoRans))
        break;
      if (attempts[&mesh] == kMostOnOneMesh ||
          (fits(mesh) && (attempts[&mesh] > 1 || hope >= mesh.best->plan.step_seconds)))
        continue;
      attempt(prospect);
      ++attempts[&mesh];
      ++planned;
    }
    if (fitting() > 0 || all.empty()) return;
    // It is the last resort whatever the budget is, and replaces the rest: a budget of what it needs is sure
    // to be met.
    const Prospect& last = *std::ranges::min_element(all, {}, [](const Prospect& each) {
      return std::tuple(each.outlook.least_bytes, each.mesh, each.arrangement.shard,
                        each.arrangement.recomputed_share);
    });
    for (MeshCandidate& mesh : meshes_) mesh.best.reset();
    if (std::isfinite(last.outlook.step_seconds)) attempt(last);
    if (!fits(*last.mesh)) last.mesh->best = last.mesh->arranger->leanest(last.arrangement);
  }

  const CostModel& costs_;
  LayoutRequest request_;
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> modules_;
  std::deque<Arranger> arrangers_;
  std::vector<MeshCandidate> meshes_;
  std::exception_ptr refusal_;
};

std::vector<Degrees> ways_to_cut_sequences(mlir::ModuleOp module, const CostModel& costs,
                                           const LayoutRequest& request, const Splitting& splitting) {
  std::int64_t length = 0;
  for (const Input& input : ir::declared_inputs(module)) {
    if (splitting && input.type.shape.size() > 1) length = std::max(length, input.type.shape[1].at(0));
  }
  return open_sequence_degrees(request, length, costs.device.devices_per_node);
}

/// A search with its meshes in order. Each way to cut the sequences is a compilation of its own, so those are
/// tried only for fewer samples than devices, or if nothing else fits.
struct Ranking {
  Ranking(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
          const Splitting& splitting) {
    const std::vector<Degrees> ways = ways_to_cut_sequences(module, costs, request, splitting);
    if (ways.empty() || ir::batch_size_of(module) >= request.devices) {
      meshes = search.emplace(module, costs, request, splitting, std::vector<Degrees>()).run();
      if (ways.empty() || meshes.front()->best->excess_over(request.memory) == 0) return;
    }
    meshes = search.emplace(module, costs, request, splitting, ways).run();
  }

  std::optional<Search> search;
  std::vector<MeshCandidate*> meshes;
};

/// The first doubling of the devices on which a layout fits.
std::optional<int> enough_devices(mlir::ModuleOp module, const CostModel& costs, LayoutRequest request,
                                  const Splitting& splitting) {
  constexpr int kMostSearches = 3;
  for (int searches = 0;
       request.devices && *request.devices * 2 <= kMostDevices && searches < kMostSearches;) {
    *request.devices *= 2;
    try {
      Search search(module, costs, request, splitting,
                    ways_to_cut_sequences(module, costs, request, splitting));
      if (!search.may_fit()) continue;
      ++searches;
      if (search.run().front()->best->excess_over(request.memory) == 0) return request.devices;
    } catch (const UserError&) {
      // The other flags leave no room for more devices.
      break;
    }
  }
  return std::nullopt;
}

}  // namespace

Layout choose_layout(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                     const Splitting& splitting) {
  Layout layout = std::move(Ranking(module, costs, request, splitting).meshes.front()->best).value();
  if (layout.excess_over(request.memory) > 0)
    refuse_budget(layout, request, enough_devices(module, costs, request, splitting));
  return layout;
}

Comparison compare_layouts(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                           const Splitting& splitting) {
  LayoutRequest any_schedule = request;
  any_schedule.schedule = "auto";
  if (!request.memory && !request.devices) {
    Arranger arranger(module, costs, any_schedule);
    return {arranger.compare(arranger.arrangements_on(arranger.grids().front()).front())};
  }
  const Ranking ranking(module, costs, any_schedule, splitting);
  const std::vector<MeshCandidate*>& ranked = ranking.meshes;
  Layout chosen = std::move(ranked.front()->best).value();
  Comparison comparison{ranked.front()->arranger->compare(chosen.arrangement)};
  if (chosen.excess_over(request.memory) > 0)
    comparison.enough_devices = enough_devices(module, costs, any_schedule, splitting);
  comparison.schedules.back() = std::move(chosen);
  for (MeshCandidate* mesh : ranked | std::views::take(kBestFew) | std::views::drop(1))
    comparison.runners_up.push_back(std::move(mesh->best).value());
  return comparison;
}

}  // namespace baton
