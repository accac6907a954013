#include "runtime/engine/executor/idle.h"

#include <algorithm>
#include <set>

#include "runtime/program/mixtures.h"

namespace baton {
namespace {

/// Tells the sizes that depend on the rank's own samples from those that count routed tokens.
class OwnSamples {
 public:
  explicit OwnSamples(const Program& program) {
    for (const Function& function : program.functions) {
      for (const Instruction& instruction : function.instructions) {
        if (instruction.name == kRoute) routed_.insert(mixture_of(instruction, function).variable);
      }
    }
  }

  bool matter_to(const Instruction& instruction, const Function& function) const {
    std::vector<int> values = values_in(instruction.arguments);
    values.insert(values.end(), instruction.results.begin(), instruction.results.end());
    return are_in(instruction.arguments) || std::ranges::any_of(values, [&](int value) {
             return value >= 0 && std::ranges::any_of(function.values[value].shape,
                                                      [&](Size size) { return are_in(size); });
           });
  }

 private:
  bool are_in(Size size) const {
    const std::vector<Factor> variables = size.variables();
    return size.has_samples() && (variables.empty() || !routed_.contains(variables.front().number));
  }

  bool are_in(const std::vector<Argument>& arguments) const {
    return std::ranges::any_of(
        arguments, [&](const Argument& each) { return are_in(each.integer) || are_in(each.list); });
  }

  std::set<int> routed_;
};

}  // namespace

std::vector<Idle> idle_duties(const Function& function, const Program& program) {
  using enum Instruction::Opcode;
  const std::optional<OwnSamples> own_samples =
      program.expert_parallel() > 1 ? std::optional<OwnSamples>(program) : std::nullopt;
  std::vector<Idle> duties;
  for (const Instruction& instruction : function.instructions) {
    const Instruction::Opcode opcode = instruction.opcode;
    const bool computes = opcode == call || opcode == read || opcode == accumulate || opcode == collective;
    if (opcode == shard || instruction.meets() == MeshAxis::expert) {
      duties.push_back(Idle::joins);
    } else {
      duties.push_back(own_samples && computes && !own_samples->matter_to(instruction, function)
                           ? Idle::hosts
                           : Idle::skips);
    }
  }
  return duties;
}

}  // namespace baton
