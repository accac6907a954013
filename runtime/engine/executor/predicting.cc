#include "runtime/engine/executor/predicting.h"

#include <algorithm>

namespace baton {

std::vector<bool> only_predicting(const Function& function) {
  using enum Instruction::Opcode;
  std::vector<bool> needed(function.values.size());
  for (const Binding result : function.results) needed[result.value] = true;
  std::vector<bool> predicts(function.instructions.size());
  for (std::size_t index = predicts.size(); index-- > 0;) {
    const Instruction& instruction = function.instructions[index];
    const bool computes = instruction.opcode == call || instruction.opcode == collective;
    predicts[index] = computes ? std::ranges::none_of(instruction.results,
                                                      [&](int value) { return value >= 0 && needed[value]; })
                               : instruction.opcode == predict;
    if (predicts[index]) continue;
    for (const int value : values_in(instruction.arguments)) needed[value] = true;
  }
  return predicts;
}

}  // namespace baton
