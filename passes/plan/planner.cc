#include "passes/plan/planner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "passes/plan/balance.h"
#include "passes/plan/candidate.h"
#include "passes/plan/choices.h"
#include "passes/plan/refine.h"
#include "passes/plan/reorder.h"
#include "passes/plan/segments.h"
#include "passes/schedule/named.h"
#include "passes/schedule/simulator.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using Budget = std::optional<std::int64_t>;

/// How many of a schedule's drafts have their cuts refined, besides the preferred one.
constexpr int finalists = 2;

/// Above this many tasks a step, only the most promising schedules are improved.
constexpr std::int64_t most_tasks_in_depth = 5'000;
/// Above this many, no orders are searched for, and chunks are not multiplied.
constexpr std::int64_t most_tasks_searched = 400'000;

/// A time that no cuts and no order can beat, for the same micro-batches.
double least_seconds(const Segments& segments, int stages, int microbatches) {
  const ChunkCost whole = segments.between(0, segments.last_place());
  const double round_trip = whole.forward_seconds + whole.backward_seconds;
  return std::max(round_trip,
                  ((microbatches * (round_trip + whole.weight_seconds)) + whole.update_seconds) / stages);
}

/// Keeps the most promising drafts, improves them, and returns the preferred one.
template <typename Improve>
Candidate finish(std::vector<Candidate> drafts, const Improve& improve) {
  const auto favourite = &preferred(drafts) - drafts.data();
  std::swap(drafts.front(), drafts[favourite]);
  std::ranges::stable_sort(drafts | std::views::drop(1), {}, [](const Candidate& draft) {
    return std::pair(draft.score.excess_bytes, draft.score.seconds);
  });
  drafts.resize(std::min<std::size_t>(drafts.size(), 1 + finalists));
  for (Candidate& draft : drafts) improve(draft);
  return preferred(drafts);
}

class Planner {
 public:
  explicit Planner(const PlanRequest& request)
      : request_(request),
        counts_(microbatch_choices(request)),
        places_(segments_for(counts_.front()).last_place() - 1) {
    check_layout(request, places_);
  }

  Candidate named(const NamedSchedule& schedule) {
    Candidate best = best_of(schedule, chunk_choices(request_, schedule, places_));
    if (is_large()) refine_cuts(best);
    return best;
  }

  /// The best of each named schedule that applies, and then the best of all.
  std::vector<Candidate> compare() {
    std::vector<Candidate> all;
    for (const NamedSchedule& schedule : named_schedules()) {
      const std::vector<int> chunks_per_stage = automatic_chunk_choices(request_, schedule, places_);
      if (!chunks_per_stage.empty() && !(request_.avoids_gpipe && schedule.name == "gpipe"))
        all.push_back(best_of(schedule, chunks_per_stage));
    }
    const std::vector<Candidate> seeds = is_large() ? refine_leaders(all) : all;
    Candidate best = fastest(all);
    // One stage is never idle, so a search can only save it memory.
    if ((request_.stages > 1 || best.score.excess_bytes > 0) && request_.sequence_chunks == 1 &&
        std::ssize(best.order) <= most_tasks_searched) {
      Candidate found = within_budget([&](Budget memory) {
        return searched(memory == request_.memory ? seeds : std::vector<Candidate>(), memory);
      });
      const bool gains = found.score.excess_bytes == best.score.excess_bytes
                             ? found.score.seconds * (1 + near_equal) < best.score.seconds
                             : found.score.beats(best.score);
      if (gains) best = std::move(found);
    }
    all.push_back(std::move(best));
    return all;
  }

 private:
  std::int64_t tasks_with(int chunks_per_stage) const {
    return std::int64_t{3} * request_.stages * chunks_per_stage * counts_.back() * request_.sequence_chunks;
  }
  bool is_large() const { return tasks_with(1) > most_tasks_in_depth; }

  static std::vector<Candidate> refine_leaders(std::vector<Candidate>& all) {
    std::vector<Candidate*> ranked;
    ranked.reserve(all.size());
    for (Candidate& each : all) ranked.push_back(&each);
    std::ranges::stable_sort(ranked, {}, [](const Candidate* each) {
      return std::pair(each->score.excess_bytes, each->score.seconds);
    });
    std::vector<Candidate> leaders;
    for (Candidate* leader : ranked | std::views::take(finalists)) {
      refine_cuts(*leader);
      leaders.push_back(*leader);
    }
    return leaders;
  }

  const Segments& segments_for(int microbatches) {
    const std::int64_t samples = (request_.samples + microbatches - 1) / microbatches;
    auto found = segments_.find(samples);
    if (found == segments_.end()) {
      found = segments_.emplace(samples, Segments(request_.chain_at(samples), request_.cuts)).first;
    }
    return found->second;
  }

  /// Equal chunks, and no order yet.
  Candidate draft(ChunkPlacement placement, int chunks_per_stage, int microbatches, Budget memory) {
    Candidate candidate;
    candidate.segments = &segments_for(microbatches);
    candidate.memory = memory;
    candidate.pipeline.stages = request_.stages;
    candidate.pipeline.microbatches = microbatches * request_.sequence_chunks;
    candidate.pipeline.stage_of_chunk = place_chunks(placement, request_.stages, chunks_per_stage);
    candidate.pipeline.ranks_meet = request_.ranks_meet;
    for (const int stage : candidate.pipeline.stage_of_chunk) {
      candidate.loads.push_back(request_.load.empty() ? 1 : request_.load.at(stage));
    }
    Bounds& bounds = equal_bounds_[{candidate.loads, microbatches}];
    if (bounds.empty()) bounds = equal_chunks(candidate);
    candidate.cut_at(bounds);
    return candidate;
  }

  /// Calls `add` for each micro-batch count that may still be worth it, given the drafts so far.
  template <typename Add>
  void for_each_count(const std::vector<Candidate>& drafts, const Add& add) {
    const bool alone = request_.stages == 1;
    const double least_load = request_.load.empty() ? 1 : std::min(1.0, std::ranges::min(request_.load));
    for (std::size_t i = 0; i < counts_.size(); ++i) {
      double best = std::numeric_limits<double>::infinity();
      for (const Candidate& each : drafts) {
        if (each.score.excess_bytes > 0) continue;
        if (alone) return;
        best = std::min(best, each.score.seconds);
      }
      const int count = counts_[alone ? i : counts_.size() - 1 - i];
      if (least_load * least_seconds(segments_for(count), request_.stages, count * request_.sequence_chunks) >
          best * (1 + near_equal))
        continue;
      const std::size_t before = drafts.size();
      add(count);
      // Larger micro-batches would need more memory still.
      const auto exceeds = [](const Candidate& each) { return each.score.excess_bytes > 0; };
      if (!alone && drafts.size() > before && std::all_of(drafts.begin() + before, drafts.end(), exceeds))
        return;
      const auto gains = [&](const Candidate& each) {
        return each.score.excess_bytes == 0 && each.score.seconds < best;
      };
      if (is_large() && !alone && std::none_of(drafts.begin() + before, drafts.end(), gains)) return;
    }
  }

  /// If nothing fits, plans for no memory at all. That does not depend on the budget, so the user who
  /// raises the budget to what this plan needs is sure to get a plan. A large request leaves that to its
  /// caller.
  template <typename Make>
  Candidate within_budget(const Make& make) {
    Candidate candidate = make(request_.memory);
    if (candidate.score.excess_bytes == 0 || is_large()) return candidate;
    candidate = make(0);
    candidate.memory = request_.memory;
    candidate.rescore();
    return candidate;
  }

  Candidate best_of(const NamedSchedule& schedule, const std::vector<int>& chunk_counts) {
    return within_budget([&](Budget memory) {
      std::vector<Candidate> drafts;
      for_each_count(drafts, [&](int microbatches) {
        for (const int chunks_per_stage : chunk_counts) {
          if (chunks_per_stage > chunk_counts.front() && tasks_with(chunks_per_stage) > most_tasks_searched)
            break;
          Candidate candidate = draft(schedule.placement, chunks_per_stage, microbatches, memory);
          candidate.schedule_name = schedule.name;
          candidate.pipeline.skips_summing =
              request_.has_whole_region && runs_forwards_first(schedule.name, microbatches);
          candidate.order = request_.sequence_chunks == 1
                                ? schedule.order(request_.stages, chunks_per_stage, microbatches)
                                : schedule.order_of_runs(request_.stages, candidate.pipeline.microbatches,
                                                         request_.sequence_chunks);
          candidate.rescore();
          if (candidate.score.excess_bytes > 0) rebalance(candidate, 1);
          drafts.push_back(std::move(candidate));
        }
      });
      return is_large() ? preferred(drafts) : finish(std::move(drafts), refine_cuts);
    });
  }

  /// Searches for orders on the cuts of `seeds`, and on equal chunks.
  Candidate searched(std::vector<Candidate> seeds, Budget memory) {
    std::vector<Candidate> drafts;
    const auto add = [&](Candidate candidate) {
      const bool known = std::ranges::any_of(drafts, [&](const Candidate& other) {
        return other.bounds == candidate.bounds &&
               other.pipeline.microbatches == candidate.pipeline.microbatches &&
               other.pipeline.stage_of_chunk == candidate.pipeline.stage_of_chunk;
      });
      if (known) return;
      candidate.pipeline.skips_summing = request_.has_whole_region && candidate.pipeline.microbatches == 1;
      search_for(candidate, memory);
      drafts.push_back(std::move(candidate));
    };
    for (Candidate& seed : seeds) add(std::move(seed));
    if (is_large()) {
      Candidate best = preferred(drafts);
      refine_searched(best);
      return best;
    }
    for_each_count(drafts, [&](int microbatches) {
      add(draft(ChunkPlacement::round_robin, least_chunks(request_), microbatches, memory));
    });
    return finish(std::move(drafts), refine_searched);
  }

  const PlanRequest& request_;
  /// By the samples of a micro-batch.
  std::map<std::int64_t, Segments> segments_;
  /// By the chunks' loads and the micro-batches.
  std::map<std::pair<std::vector<double>, int>, Bounds> equal_bounds_;
  std::vector<int> counts_;
  int places_;
};

Plan plan_of(const Candidate& candidate, const PlanRequest& request) {
  const Pipeline& pipeline = candidate.pipeline;
  Plan plan;
  plan.schedule_name = candidate.schedule_name;
  plan.microbatches = pipeline.microbatches / request.sequence_chunks;
  for (int chunk = 1; chunk < pipeline.chunk_count(); ++chunk) {
    plan.cuts.push_back(candidate.segments->block_at(candidate.bounds[chunk]));
  }
  plan.schedule = simulate(pipeline, candidate.order);
  plan.step_seconds = candidate.score.seconds;
  plan.fits = candidate.score.excess_bytes == 0;
  const std::vector<double> busy = pipeline.busy_seconds();
  const std::vector<std::int64_t> state = pipeline.state_bytes();
  const std::vector<std::int64_t> peak = peak_activation_bytes(pipeline, candidate.order);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    plan.stages.push_back(
        {.busy_seconds = busy[stage], .state_bytes = state[stage], .peak_activation_bytes = peak[stage]});
  }
  return plan;
}

}  // namespace

const std::vector<std::string>& schedule_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const NamedSchedule& schedule : named_schedules()) all.push_back(schedule.name);
    all.emplace_back("auto");
    return all;
  }();
  return names;
}

Plan make_plan(const PlanRequest& request) {
  if (request.schedule == "auto") return plan_of(Planner(request).compare().back(), request);
  const NamedSchedule* schedule = find_schedule(request.schedule);
  if (schedule == nullptr) {
    throw UserError(fmt::format("there is no schedule named '{}'", request.schedule),
                    fmt::format("pass --schedule with one of {}", fmt::join(schedule_names(), ", ")));
  }
  return plan_of(Planner(request).named(*schedule), request);
}

std::vector<Plan> compare_schedules(const PlanRequest& request) {
  Planner planner(request);
  std::vector<Plan> plans;
  for (const Candidate& candidate : planner.compare()) plans.push_back(plan_of(candidate, request));
  return plans;
}

double idle_share(const Plan& plan) {
  double busy = 0;
  for (const StageEstimate& stage : plan.stages) busy += stage.busy_seconds;
  const double whole = plan.step_seconds * static_cast<double>(plan.stages.size());
  return whole > 0 ? std::max(0.0, 1 - (busy / whole)) : 0;
}

}  // namespace baton
