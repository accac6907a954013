#include "runtime/program/summing.h"

#include <algorithm>
#include <numeric>

namespace baton {
namespace {

void need(const std::vector<Argument>& arguments, std::vector<bool>& needed) {
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::value) needed[argument.value] = true;
    need(argument.list, needed);
  }
}

}  // namespace

Summing::Summing(const Program& program)
    : slots(program.slots.size()), instructions(program.functions.size()) {
  const bool has_totals = std::ranges::any_of(program.functions, [](const Function& function) {
    return std::ranges::count(function.instructions, Instruction::Opcode::total, &Instruction::opcode) > 0;
  });
  std::vector<int> order(program.functions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return program.functions[index].chunk; });
  for (const int index : order) {
    const Function& function = program.functions[index];
    std::vector<bool>& runs = instructions[index];
    runs.assign(function.instructions.size(), true);
    if (!has_totals || function.phase != Phase::forward || program.token_finder == index) continue;
    std::vector<bool> needed(function.values.size());
    for (const Binding result : function.results)
      needed[result.value] = needed[result.value] || slots[result.slot];
    for (std::size_t position = runs.size(); position-- > 0;) {
      const Instruction& instruction = function.instructions[position];
      runs[position] =
          instruction.opcode == Instruction::Opcode::total ||
          instruction.opcode == Instruction::Opcode::shard ||
          std::ranges::any_of(instruction.results, [&](int value) { return value >= 0 && needed[value]; });
      if (runs[position]) need(instruction.arguments, needed);
    }
    for (const Binding argument : function.arguments)
      slots[argument.slot] = slots[argument.slot] || needed[argument.value];
  }
}

}  // namespace baton
