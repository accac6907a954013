#include "runtime/program/artifact/version1/sharding.h"

#include <ranges>
#include <utility>

#include "runtime/program/sharding.h"

namespace baton::version1 {
namespace {

using enum Instruction::Opcode;

bool uses_weight(const Instruction& instruction) {
  return instruction.opcode == read || instruction.opcode == accumulate;
}

void insert_moves(Function& function, const std::vector<UnitMove>& moves) {
  for (const auto& [position, name, unit] : std::views::reverse(moves)) {
    function.instructions.insert(
        function.instructions.begin() + static_cast<std::ptrdiff_t>(position),
        {.opcode = shard,
         .name = name,
         .arguments = {{.kind = Argument::Kind::integer, .integer = {.fixed = unit}}}});
    // No fusion has a read or an accumulation among its members, so none is cut.
    for (Fusion& fusion : function.fusions)
      fusion.first += std::cmp_greater_equal(fusion.first, position) ? 1 : 0;
  }
}

}  // namespace

void expand_sharding(Program& program) {
  const auto indices = indices_by_name(program.weights);
  std::map<int, int> replicas;
  std::set<std::pair<int, int>> callers;
  for (const RankProgram& rank : program.ranks) {
    ++replicas[rank.stage];
    for (const Action& action : rank.actions) {
      if (action.kind == Action::Kind::call) callers.emplace(action.index, rank.stage);
    }
  }
  const auto counts = std::views::values(replicas);
  program.shard = effective_sharding(program.shard, {counts.begin(), counts.end()});

  std::vector<std::set<int>> holders(program.weights.size());
  for (const auto& [function, stage] : callers) {
    for (const Instruction& instruction : program.functions[function].instructions) {
      if (uses_weight(instruction)) holders[indices.at(instruction.name)].insert(stage);
    }
  }
  assign_units(program.weights, holders, program.shard);
  for (Function& function : program.functions) {
    std::vector<UnitUse> uses;
    for (std::size_t position = 0; position < function.instructions.size(); ++position) {
      const Instruction& instruction = function.instructions[position];
      if (!uses_weight(instruction)) continue;
      if (const std::optional<int> unit = program.weights[indices.at(instruction.name)].placement.unit)
        uses.push_back({position, *unit, instruction.opcode == accumulate});
    }
    insert_moves(function, plan_moves(uses, program.shard));
  }
}

}  // namespace baton::version1
