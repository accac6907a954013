#include "runtime/engine/step/rank_plan.h"

#include <fmt/format.h>

#include <map>
#include <ranges>
#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace baton {
namespace {

void find_last_uses(RankPlan& plan) {
  std::vector<bool> live(plan.cells);
  for (PlannedAction& action : std::views::reverse(plan.actions)) {
    for (CellAccess& write : std::views::reverse(action.writes)) {
      write.needed_later = live[write.cell];
      live[write.cell] = false;
    }
    for (CellAccess& read : std::views::reverse(action.reads)) {
      read.needed_later = live[read.cell];
      live[read.cell] = true;
    }
  }
}

void find_last_accumulations(RankPlan& plan, const Program& program, int rank) {
  std::map<std::string_view, int> open = indices_by_name(program.weights);
  const std::vector<Action>& actions = program.ranks[rank].actions;
  std::set<int> seen;
  for (std::size_t index = actions.size(); index-- > 0;) {
    if (actions[index].kind != Action::Kind::call || !seen.insert(actions[index].index).second) continue;
    for (const Instruction& instruction : program.functions[actions[index].index].instructions) {
      if (instruction.opcode != Instruction::Opcode::accumulate) continue;
      if (const auto weight = open.extract(instruction.name))
        plan.actions[index].completes.push_back(weight.mapped());
    }
  }
}

void find_last_calls(RankPlan& plan, const std::vector<Action>& actions) {
  std::set<int> seen;
  for (std::size_t index = actions.size(); index-- > 0;) {
    const Action& action = actions[index];
    plan.actions[index].is_last_call =
        action.kind == Action::Kind::call && action.microbatch >= 0 && seen.insert(action.microbatch).second;
  }
}

/// All replicas of a stage then start the same collectives in the same order as the proof has them.
void find_early_sums(RankPlan& plan, const Program& program, int rank) {
  const std::vector<Action>& actions = program.ranks[rank].actions;
  const auto is_replica = [&](int other) { return program.ranks[other].stage == program.ranks[rank].stage; };
  const auto is_local = [](const Instruction& instruction) {
    return instruction.meets() == MeshAxis::none && instruction.over == MeshAxis::none;
  };
  for (std::size_t index = 0; index < actions.size(); ++index) {
    if (actions[index].kind != Action::Kind::call) continue;
    for (const Action& next : std::span(actions).subspan(index + 1)) {
      if (next.kind != Action::Kind::all_reduce || !std::ranges::all_of(next.ranks, is_replica) ||
          !std::ranges::all_of(program.functions[actions[index].index].instructions, is_local))
        break;
      ++plan.actions[index].early_sums;
    }
  }
}

}  // namespace

RankPlan::RankPlan(const Program& program, int rank) {
  std::map<std::pair<int, int>, int> cell_numbers;
  for (const Action& action : program.ranks[rank].actions) {
    PlannedAction& planned = actions.emplace_back();
    const auto key_of = [&](int slot) {
      return std::pair(slot, program.slots[slot].whole_batch ? -1 : action.microbatch);
    };
    const auto read = [&](int slot) {
      const auto found = cell_numbers.find(key_of(slot));
      if (found == cell_numbers.end()) {
        throw std::logic_error(fmt::format("rank {} reads slot {} of micro-batch {} before it is filled",
                                           rank, slot, action.microbatch));
      }
      planned.reads.push_back({.cell = found->second});
    };
    const auto write = [&](int slot) {
      const auto [entry, is_new] = cell_numbers.emplace(key_of(slot), cells);
      if (is_new) ++cells;
      planned.writes.push_back({.cell = entry->second});
    };
    if (action.kind == Action::Kind::send) read(action.index);
    if (action.kind == Action::Kind::receive) write(action.index);
    if (action.kind != Action::Kind::call) continue;
    for (const Binding argument : program.functions[action.index].arguments) read(argument.slot);
    for (const Binding result : program.functions[action.index].results) write(result.slot);
  }
  find_last_uses(*this);
  find_last_calls(*this, program.ranks[rank].actions);
  find_last_accumulations(*this, program, rank);
  find_early_sums(*this, program, rank);
}

}  // namespace baton
