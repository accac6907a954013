#include "runtime/program/mixtures.h"

#include <algorithm>
#include <set>

namespace baton {

Mixture mixture_of(const Instruction& route, const Function& function) {
  return {.variable = function.values.at(route.results.at(1)).shape.at(0).variables().at(0).number,
          .experts = route.arguments.at(1).integer.fixed,
          .module = route.place.substr(0, route.place.find(" ("))};
}

std::vector<std::vector<Mixture>> mixtures_by_stage(const Program& program) {
  std::vector<std::set<int>> functions(
      std::ranges::max_element(program.ranks, {}, &RankProgram::stage)->stage + 1);
  for (const RankProgram& rank : program.ranks) {
    if (rank.replica != 0 || rank.tensor_rank != 0) continue;
    for (const Action& action : rank.actions) {
      if (action.kind == Action::Kind::call) functions[rank.stage].insert(action.index);
    }
  }
  std::vector<std::vector<Mixture>> mixtures;
  for (const std::set<int>& called : functions) {
    std::vector<Mixture>& own = mixtures.emplace_back();
    for (const int index : called) {
      for (const Instruction& instruction : program.functions[index].instructions) {
        if (instruction.name == kRoute) own.push_back(mixture_of(instruction, program.functions[index]));
      }
    }
  }
  return mixtures;
}

}  // namespace baton
