#include "runtime/engine/step/shard_layout.h"

#include <algorithm>
#include <ranges>

#include "runtime/engine/kernels/buffer.h"

namespace baton {
namespace {

constexpr std::int64_t kElementsToAlignTo = 16;

std::vector<std::vector<int>> by_stage(const Program& program, const std::vector<int>& ranks) {
  std::map<int, std::vector<int>> groups;
  for (const int rank : ranks) groups[program.ranks[rank].stage].push_back(rank);
  const auto values = std::views::values(groups);
  return {values.begin(), values.end()};
}

}  // namespace

std::map<int, ShardUnit> units_held(const Program& program, const Roles& roles, int rank) {
  std::map<int, ShardUnit> units;
  for (int index = 0; index < std::ssize(program.weights); ++index) {
    const Weight& weight = program.weights[index];
    const std::vector<int>& holders = roles.holders[index];
    if (!weight.placement.unit || !std::ranges::binary_search(holders, rank)) continue;
    ShardUnit& unit = units[*weight.placement.unit];
    unit.computed = weight.kept_type().dtype;
    if (weight.role == WeightRole::trained) unit.master = weight.master_type();
    unit.groups = program.shard == Sharding::optimizer ? std::vector<std::vector<int>>{holders}
                                                       : by_stage(program, holders);
    unit.weights.push_back(index);
    unit.offsets.push_back(round_up(unit.elements, kElementsToAlignTo));
    unit.elements = unit.offsets.back() + weight.kept_type().elements(0);
  }
  for (ShardUnit& unit : std::views::values(units))
    unit.elements = round_up(std::max<std::int64_t>(unit.elements, 1), std::ssize(unit.groups.front()));
  return units;
}

}  // namespace baton
