#include "passes/plan/refine.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <random>

#include "passes/plan/balance.h"

namespace baton {
namespace {

constexpr double exhaustive_tasks = 500'000;
constexpr std::int64_t local_search_tasks = 100'000'000;
constexpr std::int64_t restart_tasks = 1'000'000;
constexpr int most_restarts = 48;
/// Up to this many neighbouring cuts move together, which shifts work between chunks that do not touch.
constexpr int longest_run = 4;

int named_places(const Segments& segments) {
  int count = 0;
  for (int place = 1; place < segments.last_place(); ++place) count += segments.is_named(place) ? 1 : 0;
  return count;
}

double ways_to_cut(const Candidate& candidate) {
  const int named = named_places(*candidate.segments);
  const int places = candidate.segments->last_place() - 1 - named;
  const int cuts = candidate.pipeline.chunk_count() - 1 - named;
  double ways = 1;
  for (int i = 0; i < std::min(cuts, places - cuts); ++i) ways *= static_cast<double>(places - i) / (i + 1);
  return ways;
}

void try_every_way(Candidate& candidate, Bounds& bounds, int cut, int named_left) {
  const int cuts_left = candidate.pipeline.chunk_count() - cut;
  if (named_left > cuts_left) return;
  if (cuts_left == 0) {
    candidate.try_bounds(bounds);
    return;
  }
  for (int place = bounds[cut - 1] + 1; place + cuts_left <= bounds.back(); ++place) {
    const bool named = candidate.segments->is_named(place);
    bounds[cut] = place;
    try_every_way(candidate, bounds, cut + 1, named_left - (named ? 1 : 0));
    if (named) break;
  }
}

class LocalSearch {
 public:
  LocalSearch(Candidate& candidate, std::int64_t tasks)
      : candidate_(candidate),
        segments_(*candidate.segments),
        chunks_(candidate.pipeline.chunk_count()),
        tries_left_(tasks / std::ssize(candidate.order)) {}

  void run() {
    const auto widest =
        static_cast<int>(std::bit_floor(static_cast<unsigned>(segments_.last_place() / chunks_)));
    for (bool improved = true; improved && tries_left_ > 0;) {
      improved = false;
      for (int length = 1; length <= longest_run && !improved; ++length) {
        for (int distance = widest; distance >= 1; distance /= 2) improved |= shift_each(length, distance);
        if (length == 1) improved |= snap_to_modules();
      }
    }
  }

  /// Large blocks and a tight budget leave hollows that no small move gets out of. This throws a cut to
  /// some other place, descends from there, and keeps the result if it is better.
  void restart() {
    std::mt19937 random(0);
    for (int attempt = 0; attempt < most_restarts && tries_left_ > 0; ++attempt) {
      const Bounds best_bounds = candidate_.bounds;
      const Score best_score = candidate_.score;
      Bounds bounds = best_bounds;
      int& cut = bounds[1 + (random() % (chunks_ - 1))];
      const int place = 1 + static_cast<int>(random() % (segments_.last_place() - 1));
      if (segments_.is_named(cut) || std::ranges::binary_search(bounds, place)) continue;
      cut = place;
      std::ranges::sort(bounds);
      candidate_.cut_at(bounds);
      candidate_.rescore();
      run();
      if (candidate_.score.beats(best_score)) continue;
      candidate_.cut_at(best_bounds);
      candidate_.score = best_score;
    }
  }

 private:
  bool shift_each(int length, int distance) {
    bool improved = false;
    for (int first = 1; first + length <= chunks_; ++first) {
      while (shift(first, length, distance) || shift(first, length, -distance)) improved = true;
    }
    return improved;
  }

  bool snap_to_modules() {
    bool improved = false;
    for (int cut = 1; cut < chunks_; ++cut) {
      for (const int direction : {-1, 1}) {
        const Bounds& bounds = candidate_.bounds;
        double least = segments_.obscurity(bounds[cut]);
        for (int place = bounds[cut] + direction; bounds[cut - 1] < place && place < bounds[cut + 1];
             place += direction) {
          if (segments_.obscurity(place) >= least) continue;
          least = segments_.obscurity(place);
          improved |= shift(cut, 1, place - bounds[cut]);
        }
      }
    }
    return improved;
  }

  bool shift(int first, int length, int distance) {
    Bounds bounds = candidate_.bounds;
    for (int cut = first; cut < first + length; ++cut) {
      if (segments_.is_named(bounds[cut])) return false;
      bounds[cut] += distance;
    }
    if (std::ranges::adjacent_find(bounds, std::greater_equal()) != bounds.end()) return false;
    return tries_left_-- > 0 && candidate_.try_bounds(bounds);
  }

  Candidate& candidate_;
  const Segments& segments_;
  int chunks_;
  std::int64_t tries_left_;
};

}  // namespace

void refine_cuts(Candidate& candidate) {
  const double ways = ways_to_cut(candidate);
  if (ways == 1) return;
  if (ways * static_cast<double>(candidate.order.size()) <= exhaustive_tasks) {
    Bounds bounds = candidate.bounds;
    try_every_way(candidate, bounds, 1, named_places(*candidate.segments));
    return;
  }
  constexpr int rounds_for_chunks = 4;
  if (candidate.pipeline.chunk_count() > candidate.pipeline.stages) {
    rebalance(candidate, rounds_for_chunks);
  } else if (candidate.memory) {
    rebalance(candidate, 1);
  }
  LocalSearch(candidate, local_search_tasks).run();
  LocalSearch(candidate, restart_tasks).restart();
}

}  // namespace baton
