#include "runtime/program/artifact/version2/accumulations.h"

namespace baton::version2 {

void mark_fused_accumulations(Program& program) {
  for (Function& function : program.functions) {
    std::vector<int> uses(function.values.size());
    for (const Binding result : function.results) ++uses[result.value];
    for (const Instruction& instruction : function.instructions) {
      for (const int value : values_in(instruction.arguments)) ++uses[value];
    }
    for (Instruction& instruction : function.instructions)
      instruction.fused =
          instruction.opcode == Instruction::Opcode::accumulate && uses[instruction.arguments[0].value] == 1;
  }
}

}  // namespace baton::version2
