#include "runtime/program/forward_passes.h"

#include <algorithm>
#include <numeric>

namespace baton {
namespace {

using enum Instruction::Opcode;

bool has_any(const Program& program, Instruction::Opcode opcode) {
  return std::ranges::any_of(program.functions, [&](const Function& each) { return each.has(opcode); });
}

/// `pass.slots` has what later phases need. A loop runs whole or not at all.
void keep_needed(const Program& program, ForwardPass& pass, bool (*is_wanted)(const Instruction&, bool)) {
  const bool has_totals = has_any(program, total);
  std::vector<int> order(program.functions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return program.functions[index].chunk; });
  for (const int index : order) {
    const Function& function = program.functions[index];
    if (function.phase != Phase::forward || program.token_finder == index) continue;
    const std::vector<Instruction>& all = function.instructions;
    std::vector<std::size_t> starts(all.size());
    std::iota(starts.begin(), starts.end(), 0);
    for (std::size_t position = 0; position < all.size(); ++position) {
      if (all[position].opcode == loop)
        std::fill_n(starts.begin() + position + 1, all[position].arguments[0].integer.fixed, position);
    }
    std::vector<bool> needed(function.values.size());
    for (const Binding result : function.results)
      needed[result.value] = needed[result.value] || pass.slots[result.slot];
    const auto is_needed = [&](const Instruction& each) {
      return each.opcode == shard || is_wanted(each, has_totals) ||
             std::ranges::any_of(each.results, [&](int value) { return value >= 0 && needed[value]; });
    };
    for (std::size_t end = all.size(); end > 0; end = starts[end - 1]) {
      const auto together = std::span(all).first(end).subspan(starts[end - 1]);
      const bool runs = std::ranges::any_of(together, is_needed);
      std::fill_n(pass.instructions[index].begin() + starts[end - 1], together.size(), runs);
      for (const Instruction& each : together) {
        for (const int value : values_in(each.arguments)) needed[value] = needed[value] || runs;
      }
    }
    for (const Binding argument : function.arguments)
      pass.slots[argument.slot] = pass.slots[argument.slot] || needed[argument.value];
  }
}

ForwardPass with_all_instructions(const Program& program) {
  ForwardPass pass{.slots = std::vector<bool>(program.slots.size())};
  for (const Function& function : program.functions)
    pass.instructions.emplace_back(function.instructions.size(), true);
  return pass;
}

}  // namespace

ForwardPass ForwardPass::first(const Program& program) {
  ForwardPass pass = with_all_instructions(program);
  if (has_any(program, total) || has_any(program, gather)) {
    keep_needed(program, pass, [](const Instruction& each, bool has_totals) {
      return each.opcode == (has_totals ? total : gather);
    });
  }
  return pass;
}

ForwardPass ForwardPass::second(const Program& program) {
  ForwardPass pass = with_all_instructions(program);
  if (!has_any(program, gather)) return pass;
  for (const Function& function : program.functions) {
    for (const Binding argument : function.arguments)
      pass.slots[argument.slot] = pass.slots[argument.slot] || function.phase != Phase::forward;
  }
  keep_needed(program, pass, [](const Instruction& each, bool /*has_totals*/) {
    // A later sequence chunk's backward pass needs what this one gathers.
    return each.opcode == write || each.opcode == report || each.opcode == accumulate ||
           (each.over == MeshAxis::context && each.name == "all_gather");
  });
  return pass;
}

bool gathers_in_first_pass(const Program& program) {
  for (const RankProgram& rank : program.ranks) {
    bool has_run = false;
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::call) continue;
      const Function& function = program.functions[action.index];
      if (has_run && function.phase == Phase::forward) return true;
      has_run = has_run || function.is_whole_region();
    }
  }
  return false;
}

}  // namespace baton
