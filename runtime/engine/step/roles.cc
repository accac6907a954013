#include "runtime/engine/step/roles.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

namespace baton {
namespace {

void enlist(std::vector<int>& ranks, int rank) {
  if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
}

std::set<int> functions_of(const Program& program, const RankProgram& rank) {
  std::set<int> functions;
  if (program.token_finder) functions.insert(*program.token_finder);
  for (const Action& action : rank.actions) {
    if (action.kind == Action::Kind::call) functions.insert(action.index);
  }
  return functions;
}

}  // namespace

Roles::Roles(const Program& program, int rank)
    : holders(program.weights.size()), writers(program.weights.size()), readers(program.inputs.size()) {
  using enum Instruction::Opcode;
  const auto weights = indices_by_name(program.weights);
  const auto inputs = indices_by_name(program.inputs);
  std::vector<std::vector<int>> summers(program.weights.size());
  const int tensor_rank = program.ranks.at(rank).tensor_rank;
  const int tensor_parallel = program.tensor_parallel();
  for (int other = tensor_rank; other < std::ssize(program.ranks); other += tensor_parallel) {
    for (const int function : functions_of(program, program.ranks[other])) {
      for (const Instruction& instruction : program.functions[function].instructions) {
        const Instruction::Opcode opcode = instruction.opcode;
        const std::string& name = instruction.name;
        if (opcode == input) enlist(readers[inputs.at(name)], other);
        if (opcode == read || opcode == accumulate || opcode == write)
          enlist(holders[weights.at(name)], other);
        if (opcode == write) enlist(writers[weights.at(name)], other);
        if (opcode != report) continue;
        enlist(reporters, other - tensor_rank);
        has_loss |= name == metrics.front();
        if (std::ranges::find(metrics, name) == metrics.end()) metrics.push_back(name);
      }
    }
    for (const Action& action : program.ranks[other].actions) {
      for (const int weight : action.weights) {
        enlist(holders[weight], other);
        enlist(summers[weight], other);
      }
    }
  }
  if (!has_loss && std::ranges::count(program.weights, WeightRole::trained, &Weight::role) > 0)
    throw std::logic_error("no rank of the program reports the loss");
  for (std::size_t index = 0; index < program.weights.size(); ++index) {
    const Weight& weight = program.weights[index];
    const auto has_other_experts = [&](int other) {
      return weight.placement.expert_part(program.ranks[other].replica) !=
             weight.placement.expert_part(program.ranks[rank].replica);
    };
    std::erase_if(holders[index], has_other_experts);
    std::erase_if(summers[index], has_other_experts);
    changing.push_back(weight.role == WeightRole::trained ? !holders[index].empty()
                                                          : !writers[index].empty());
    if (weight.role == WeightRole::trained && holders[index].size() > 1 && holders[index] != summers[index]) {
      throw std::logic_error(fmt::format("not all ranks that hold '{}' sum its gradient", weight.name));
    }
  }
}

std::vector<int> Roles::fixed_weights_of(const Program& program, int rank) const {
  std::vector<int> weights;
  if (program.ranks[rank].tensor_rank != 0) return weights;
  for (int index = 0; index < std::ssize(program.weights); ++index) {
    if (changing[index] || program.weights[index].role == WeightRole::constant) continue;
    if (program.weights[index].placement.expert_part(program.ranks[rank].replica) != 0) continue;
    // The replicas take turns.
    if (rank == (holders[index].empty() ? 0 : holders[index][index % holders[index].size()]))
      weights.push_back(index);
  }
  return weights;
}

}  // namespace baton
