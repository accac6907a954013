#include "runtime/program/program.h"

#include <algorithm>
#include <functional>

#include "runtime/base/names/names.h"

namespace baton {

std::vector<std::string> Weight::names() const {
  std::vector<std::string> all = aliases;
  all.insert(all.begin(), name);
  return all;
}

std::vector<int> values_in(const std::vector<Argument>& arguments) {
  std::vector<int> values;
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::value) values.push_back(argument.value);
    if (argument.kind == Argument::Kind::list)
      std::ranges::copy(values_in(argument.list), std::back_inserter(values));
  }
  return values;
}

bool Weight::matches(const std::string& pattern) const {
  return std::ranges::any_of(names(), std::bind_front(matches_weight, pattern));
}

void Input::make_room(std::span<const std::int64_t> sample, std::vector<std::int64_t>& lengths) const {
  for (std::size_t axis = 0; axis < sample.size(); ++axis) {
    // An input's size is a length plus a number.
    const Size size = type.shape.at(axis + 1);
    for (const Factor& length : size.variables()) {
      std::int64_t& known = lengths.at(length.number);
      known = std::clamp(sample[axis] - size.fixed, std::min(known, length.at(0)), length.at(0));
    }
  }
}

bool Input::holds_tokens() const {
  return type.shape.size() > 1 && std::ranges::count(limits, "embeddings", &IndexLimit::what) > 0;
}

std::vector<Factor> lengths_of(const std::vector<Input>& inputs) {
  std::vector<Factor> lengths;
  for (const Input& input : inputs) {
    for (const Factor& length : product_of(input.type.shape).variables()) {
      if (length.number >= std::ssize(lengths)) lengths.resize(length.number + 1);
      lengths[length.number] = length;
    }
  }
  return lengths;
}

bool Function::has(Instruction::Opcode opcode) const {
  return std::ranges::find(instructions, opcode, &Instruction::opcode) != instructions.end();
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
  const Mesh axes = mesh();
  const MeshPosition first = axes.first_along(axis, ranks.at(rank).position());
  std::vector<int> members;
  for (int other = 0; other < std::ssize(ranks); ++other) {
    if (axes.first_along(axis, ranks[other].position()) == first) members.push_back(other);
  }
  return members;
}

int Program::tensor_parallel() const {
  return std::ranges::max_element(ranks, {}, &RankProgram::tensor_rank)->tensor_rank + 1;
}

int Program::expert_parallel() const {
  int most = 1;
  for (const Weight& weight : weights) most = std::max(most, weight.placement.expert.parts);
  return most;
}

bool Program::assigns_by_work() const {
  const auto takes_statistics = [](const Function& function) {
    return std::ranges::any_of(function.instructions, [](const Instruction& each) {
      return each.name.starts_with("baton::batch_");
    });
  };
  return token_finder && functions[*token_finder].has(Instruction::Opcode::input) &&
         std::ranges::none_of(functions, takes_statistics);
}

SampleRange Program::samples_of(int microbatch, std::int64_t samples) const {
  microbatch /= sequence_parts();
  const std::int64_t parts =
      std::clamp<std::int64_t>(samples / least_microbatch_size, 1, microbatches / sequence_parts());
  if (microbatch >= parts) return {.first = samples, .count = 0};
  const std::int64_t size = samples / parts;
  const std::int64_t larger = samples % parts;
  return {.first = (microbatch * size) + std::min<std::int64_t>(microbatch, larger),
          .count = size + (microbatch < larger ? 1 : 0)};
}

}  // namespace baton
