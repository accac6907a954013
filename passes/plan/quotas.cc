#include "passes/plan/quotas.h"

#include <algorithm>
#include <utility>

namespace baton {
namespace {

double fourth_power(double value) { return value * value * value * value; }

/// Dynamic programming over (chunk, place). It minimises a sum of high powers of the loads rather than
/// the largest load, which also evens out the chunks that are not the slowest. That sum is convex, so a
/// chunk's best start moves on with its end, and each chunk takes O(n log n).
class Balancer {
 public:
  Balancer(const Segments& segments, int microbatches, const std::vector<Quota>& quotas)
      : segments_(segments), microbatches_(microbatches), quotas_(quotas) {
    double shares = 0;
    for (const Quota& quota : quotas) shares += quota.share;
    const double seconds = seconds_of(segments.between(0, segments.last_place()), microbatches);
    shares_per_second_ = seconds > 0 ? shares / seconds : 0;
  }

  /// First among a few places, then among all that are near those chosen.
  Bounds run() {
    const int chunks = static_cast<int>(quotas_.size());
    const int last = segments_.last_place();
    const int stride = std::max(1, last / (landmarks_per_chunk * chunks));
    Bounds rough = best_among(within_reach(landmarks(stride)));
    if (stride == 1) return rough;
    std::vector<Places> near(chunks - 1);
    for (int cut = 1; cut < chunks; ++cut) {
      const int end = std::min(last, rough[cut] + (2 * stride) + 1);
      for (int place = std::max(1, rough[cut] - (2 * stride)); place < end; ++place) {
        near[cut - 1].push_back(place);
      }
    }
    return best_among(std::move(near));
  }

 private:
  using Places = std::vector<int>;

  static constexpr int landmarks_per_chunk = 8;

  struct Cost {
    /// Negated, so that keeping the named cuts comes before all else.
    int named_cuts = 0;
    double penalty = 0;

    bool below(const Cost& other) const {
      return named_cuts != other.named_cuts ? named_cuts < other.named_cuts : penalty < other.penalty;
    }
  };

  /// The best way to put a cut at a place.
  struct Reach {
    int place = 0;
    /// Among the reaches of the cut before.
    int from = 0;
    Cost cost = {};
  };

  double penalty(const Quota& quota, int start, int end) const {
    // With these weights, memory comes before speed, and an obscure cut weighs like 1% of imbalance.
    constexpr double overflow_weight = 1e6;
    constexpr double obscurity_weight = 1e-3;
    const ChunkCost cost = segments_.between(start, end);
    const double seconds = seconds_of(cost, microbatches_) + (2 * cost.crossing_seconds);
    const double fullness = bytes_of(cost, quota) / quota.room_bytes;
    const double overflow = fullness > 1 ? fourth_power(fullness * fullness) - 1 : 0;
    return (quota.share * fourth_power(seconds * shares_per_second_ / quota.share)) +
           (overflow_weight * overflow) + (obscurity_weight * segments_.obscurity(start));
  }

  /// Places that are spread evenly by count and by work, both sides of each large block, and the named ones.
  Places landmarks(int stride) const {
    const auto mark = [&](int place) {
      const double seconds = seconds_of(segments_.between(0, place), microbatches_);
      return static_cast<int>(seconds * shares_per_second_ * landmarks_per_chunk);
    };
    Places places;
    for (int place = 1; place < segments_.last_place(); ++place) {
      if (place % stride == 0 || segments_.is_named(place) || mark(place - 1) != mark(place + 1)) {
        places.push_back(place);
      }
    }
    return places;
  }

  /// For each cut. In a deep pipeline none is far from where even counts or even work would put it.
  std::vector<Places> within_reach(const Places& all) const {
    constexpr int chunks_in_reach = 24;
    const int chunks = static_cast<int>(quotas_.size());
    if (chunks <= 2 * chunks_in_reach ||
        std::ranges::any_of(all, [&](int place) { return segments_.is_named(place); }))
      return std::vector(chunks - 1, all);
    const double whole = seconds_of(segments_.between(0, segments_.last_place()), microbatches_);
    const auto work_before = [&](int place) {
      return seconds_of(segments_.between(0, place), microbatches_);
    };
    const auto ends_at = [&](int cut) {
      const double share = std::clamp(static_cast<double>(cut) / chunks, 0.0, 1.0);
      const auto by_count = static_cast<std::ptrdiff_t>(share * static_cast<double>(all.size()));
      return std::minmax(
          {by_count, std::ranges::lower_bound(all, share * whole, {}, work_before) - all.begin()});
    };
    std::vector<Places> choices;
    for (int cut = 1; cut < chunks; ++cut)
      choices.emplace_back(all.begin() + ends_at(cut - chunks_in_reach).first,
                           all.begin() + ends_at(cut + chunks_in_reach).second);
    return choices;
  }

  /// `choices` holds the places that each cut may take.
  Bounds best_among(std::vector<Places> choices) {
    choices.insert(choices.begin(), Places{0});
    choices.push_back({segments_.last_place()});
    const int chunks = static_cast<int>(quotas_.size());
    reaches_.assign(chunks + 1, {});
    reaches_[0].emplace_back();
    for (int chunk = 0; chunk < chunks; ++chunk) {
      for (const int place : choices[chunk + 1]) {
        if (place > reaches_[chunk].front().place) reaches_[chunk + 1].push_back({.place = place});
      }
      solve(chunk, 0, std::ssize(reaches_[chunk + 1]) - 1, 0, std::ssize(reaches_[chunk]) - 1);
    }
    Bounds bounds(chunks + 1);
    for (int cut = chunks, index = 0; cut > 0; --cut) {
      bounds[cut] = reaches_[cut][index].place;
      index = reaches_[cut][index].from;
    }
    return bounds;
  }

  void solve(int chunk, int first_end, int last_end, int first_start, int last_start) {
    if (first_end > last_end) return;
    const int middle = (first_end + last_end) / 2;
    Reach& end = reaches_[chunk + 1][middle];
    for (int index = first_start; index <= last_start && reaches_[chunk][index].place < end.place; ++index) {
      const Reach& start = reaches_[chunk][index];
      const Cost cost{.named_cuts = start.cost.named_cuts - (segments_.is_named(start.place) ? 1 : 0),
                      .penalty = start.cost.penalty + penalty(quotas_[chunk], start.place, end.place)};
      if (index == first_start || cost.below(end.cost))
        end = {.place = end.place, .from = index, .cost = cost};
    }
    solve(chunk, first_end, middle - 1, first_start, end.from);
    solve(chunk, middle + 1, last_end, end.from, last_start);
  }

  const Segments& segments_;
  int microbatches_;
  const std::vector<Quota>& quotas_;
  double shares_per_second_ = 0;
  std::vector<std::vector<Reach>> reaches_;
};

}  // namespace

double seconds_of(const ChunkCost& cost, int microbatches) {
  return (microbatches * (cost.forward_seconds + cost.backward_seconds + cost.weight_seconds)) +
         cost.update_seconds;
}

double bytes_of(const ChunkCost& cost, const Quota& quota) {
  const std::int64_t activations = (quota.before_backward * cost.bytes_until_backward) +
                                   (quota.before_weight * cost.bytes_until_weight) +
                                   cost.surge(Phase::backward);
  return static_cast<double>(cost.state_bytes) + (quota.load * static_cast<double>(activations));
}

Bounds cut_to_quotas(const Segments& segments, int microbatches, const std::vector<Quota>& quotas) {
  return Balancer(segments, microbatches, quotas).run();
}

}  // namespace baton
