#include "runtime/train/shard_layout.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

namespace baton {
namespace {

constexpr std::int64_t kElementsToAlignTo = 16;
/// A rank has about three units whole at a time, so they must be small beside its shards.
constexpr std::int64_t kUnitsWanted = 24;
constexpr std::int64_t kSmallestUnitLimit = 1 << 12;
constexpr std::int64_t kLargestUnitLimit = 1 << 25;

std::int64_t round_up(std::int64_t number, std::int64_t multiple) {
  return (number + multiple - 1) / multiple * multiple;
}

bool run_in_lockstep(const Program& program, const RankProgram& one, const RankProgram& other) {
  return std::ranges::equal(one.actions, other.actions, [&](const Action& mine, const Action& theirs) {
    if (mine.kind != theirs.kind || mine.index != theirs.index) return false;
    if (mine.kind != Action::Kind::send && mine.kind != Action::Kind::receive) return true;
    const RankProgram& my_peer = program.ranks[mine.peer];
    const RankProgram& their_peer = program.ranks[theirs.peer];
    return my_peer.pipeline_rank == their_peer.pipeline_rank && my_peer.replica == one.replica &&
           their_peer.replica == other.replica;
  });
}

std::vector<std::vector<int>> by_pipeline_rank(const Program& program, const auto& ranks) {
  std::map<int, std::vector<int>> groups;
  for (const int rank : ranks) groups[program.ranks[rank].pipeline_rank].push_back(rank);
  const auto values = std::views::values(groups);
  return {values.begin(), values.end()};
}

/// A bias or a norm's scale stays with the weight before it, which the same operations use.
bool has_room(const ShardUnit& unit, std::int64_t elements, std::int64_t limit) {
  return unit.elements + elements <= limit || (elements <= limit / 8 && unit.weights.size() < 16);
}

}  // namespace

Sharding effective_sharding(const Program& program) {
  if (program.shard == Sharding::none) return Sharding::none;
  const auto groups = by_pipeline_rank(program, std::views::iota(0, static_cast<int>(program.ranks.size())));
  if (groups.size() == program.ranks.size()) return Sharding::none;
  for (const std::vector<int>& group : groups) {
    if (group.size() != groups.front().size()) return Sharding::optimizer;
    for (const int rank : group) {
      if (!run_in_lockstep(program, program.ranks[group.front()], program.ranks[rank]))
        return Sharding::optimizer;
    }
  }
  return program.shard;
}

ShardLayout::ShardLayout(const Program& program, const Roles& roles) : mode(effective_sharding(program)) {
  std::map<std::tuple<std::vector<int>, DType, std::optional<DType>>, std::vector<int>> families;
  for (int weight = 0; weight < std::ssize(program.weights); ++weight) {
    const Weight& declared = program.weights[weight];
    const bool trained = declared.role == WeightRole::trained;
    if (roles.holders[weight].empty() || !(trained || (mode == Sharding::full && declared.is_parameter())))
      continue;
    families[{roles.holders[weight], declared.computed_type(),
              trained ? std::optional(declared.master_type()) : std::nullopt}]
        .push_back(weight);
  }
  for (const auto& [key, weights] : families) {
    const auto& [holders, computed, master] = key;
    const auto groups = mode == Sharding::optimizer ? std::vector<std::vector<int>>{holders}
                                                    : by_pipeline_rank(program, holders);
    std::int64_t total = 0;
    for (const int weight : weights) total += program.weights[weight].type.elements(0);
    const std::int64_t limit = mode == Sharding::optimizer
                                   ? kLargestUnitLimit
                                   : std::clamp(total / kUnitsWanted, kSmallestUnitLimit, kLargestUnitLimit);
    for (const int weight : weights) {
      const std::int64_t elements = program.weights[weight].type.elements(0);
      if (weight == weights.front() || !has_room(units.back(), elements, limit))
        units.push_back({.computed = computed, .master = master, .groups = groups});
      ShardUnit& unit = units.back();
      unit.weights.push_back(weight);
      unit.offsets.push_back(round_up(unit.elements, kElementsToAlignTo));
      unit.elements = unit.offsets.back() + elements;
      unit_of[program.weights[weight].name] = static_cast<int>(units.size()) - 1;
    }
  }
  for (ShardUnit& unit : units) {
    unit.elements = round_up(std::max<std::int64_t>(unit.elements, 1), std::ssize(unit.groups.front()));
  }
}

}  // namespace baton
