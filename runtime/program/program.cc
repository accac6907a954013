#include "runtime/program/program.h"

#include <algorithm>
#include <functional>

#include "runtime/names/names.h"

namespace baton {

std::vector<std::string> Weight::names() const {
  std::vector<std::string> all = aliases;
  all.insert(all.begin(), name);
  return all;
}

bool Weight::matches(const std::string& pattern) const {
  return std::ranges::any_of(names(), std::bind_front(matches_weight, pattern));
}

std::map<std::string, TensorType> operand_types(const Program& program, Instruction::Opcode opcode) {
  std::map<std::string, TensorType> types;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == opcode)
        types[instruction.name] = function.values[instruction.arguments[0].value];
    }
  }
  return types;
}

std::vector<int> Program::ranks_along(MeshAxis axis, int rank) const {
  const RankProgram& own = ranks.at(rank);
  std::vector<int> members;
  for (int other = 0; other < std::ssize(ranks); ++other) {
    if (ranks[other].pipeline_rank == own.pipeline_rank &&
        (axis == MeshAxis::tensor || ranks[other].part == own.part) &&
        (axis == MeshAxis::replica || ranks[other].replica == own.replica))
      members.push_back(other);
  }
  return members;
}

int Program::parts() const { return std::ranges::max_element(ranks, {}, &RankProgram::part)->part + 1; }

RowRange Program::rows_of(int microbatch, std::int64_t rows) const {
  const std::int64_t parts = std::clamp<std::int64_t>(rows / least_microbatch_rows, 1, microbatches);
  if (microbatch >= parts) return {.first = rows, .count = 0};
  const std::int64_t size = rows / parts;
  const std::int64_t larger = rows % parts;
  return {.first = (microbatch * size) + std::min<std::int64_t>(microbatch, larger),
          .count = size + (microbatch < larger ? 1 : 0)};
}

}  // namespace baton
