#include "runtime/program/sharding.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

namespace baton {
namespace {

/// A rank has about three units whole at a time, so they must be small beside its shards.
constexpr std::int64_t kUnitsWanted = 24;
constexpr std::int64_t kSmallestUnitLimit = 1 << 12;
constexpr std::int64_t kLargestUnitLimit = 1 << 25;
/// A unit that is used again within this many others stays.
constexpr std::size_t kNearVisits = 2;

/// Consecutive uses of one unit.
struct Visit {
  int unit = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

std::vector<Visit> visits_of(const std::vector<UnitUse>& uses, bool accumulates) {
  std::vector<Visit> visits;
  for (const UnitUse& use : uses) {
    if (use.accumulates != accumulates) continue;
    if (visits.empty() || visits.back().unit != use.unit) visits.push_back({use.unit, use.position});
    visits.back().last = use.position;
  }
  return visits;
}

bool returns_soon(std::span<const Visit> visits, std::size_t index) {
  return std::ranges::count(visits.subspan(index + 1, std::min(kNearVisits, visits.size() - index - 1)),
                            visits[index].unit, &Visit::unit) > 0;
}

}  // namespace

Sharding effective_sharding(Sharding asked, const std::vector<int>& replicas) {
  const auto [fewest, most] = std::ranges::minmax(replicas);
  if (most == 1) return Sharding::none;
  return fewest == most ? asked : std::min(asked, Sharding::optimizer);
}

void assign_units(std::vector<Weight>& weights, const std::vector<std::set<int>>& holders, Sharding mode) {
  if (mode == Sharding::none) return;
  std::map<std::tuple<std::set<int>, DType, std::optional<DType>, int>, std::vector<Weight*>> families;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    Weight& weight = weights[index];
    const bool trained = weight.role == WeightRole::trained;
    if (holders[index].empty() || !(trained || (mode == Sharding::full && weight.is_parameter()))) continue;
    families[{holders[index], weight.kept_type().dtype,
              trained ? std::optional(weight.master_type()) : std::nullopt, weight.placement.expert.parts}]
        .push_back(&weight);
  }
  int unit = -1;
  for (const auto& [key, members] : families) {
    std::int64_t total = 0;
    for (const Weight* weight : members) total += weight->kept_type().elements(0);
    const std::int64_t limit = mode == Sharding::optimizer
                                   ? kLargestUnitLimit
                                   : std::clamp(total / kUnitsWanted, kSmallestUnitLimit, kLargestUnitLimit);
    std::int64_t filled = 0;
    int count = 0;
    for (Weight* weight : members) {
      const std::int64_t elements = weight->kept_type().elements(0);
      // A bias or a norm's scale stays with the weight before it, which the same operations use.
      const bool has_room = filled + elements <= limit || (elements <= limit / 8 && count < 16);
      if (weight == members.front() || !has_room) std::tie(unit, filled, count) = std::tuple(unit + 1, 0, 0);
      weight->placement.unit = unit;
      filled += elements;
      ++count;
    }
  }
}

std::vector<UnitMove> plan_moves(const std::vector<UnitUse>& uses, Sharding mode) {
  std::vector<UnitMove> moves;
  if (mode < Sharding::gradients) return moves;
  const std::vector<Visit> sums = visits_of(uses, true);
  for (std::size_t index = 0; index < sums.size(); ++index) {
    if (!returns_soon(sums, index)) moves.push_back({sums[index].last + 1, "scatter", sums[index].unit});
  }
  const std::vector<Visit> reads = mode == Sharding::full ? visits_of(uses, false) : std::vector<Visit>();
  std::set<int> held;
  for (std::size_t index = 0; index < reads.size(); ++index) {
    for (const Visit& needed : std::span(reads).subspan(index, index + 1 < reads.size() ? 2 : 1)) {
      if (held.insert(needed.unit).second) moves.push_back({reads[index].first, "gather", needed.unit});
    }
    if (returns_soon(reads, index)) continue;
    moves.push_back({reads[index].last + 1, "release", reads[index].unit});
    held.erase(reads[index].unit);
  }
  std::ranges::stable_sort(moves, {}, &UnitMove::position);
  return moves;
}

}  // namespace baton
