#include "runtime/engine/executor/loop.h"

#include <ATen/OpMathType.h>

#include <algorithm>

namespace baton {
namespace {

void count_rows_as_samples(std::vector<Argument>& arguments, Size rows) {
  for (Argument& argument : arguments) {
    if (argument.integer == rows) argument.integer = kSampleCount;
    count_rows_as_samples(argument.list, rows);
  }
}

}  // namespace

std::span<const Instruction> with_body(const Function& function, std::size_t index) {
  const Instruction& first = function.instructions[index];
  const std::int64_t count = first.opcode == Instruction::Opcode::loop ? first.arguments[0].integer.fixed : 0;
  return std::span(function.instructions).subspan(index, 1 + count);
}

std::vector<bool> in_loops(const Function& function) {
  std::vector<bool> looped(function.instructions.size());
  for (std::size_t index = 0; index < looped.size(); ++index)
    std::fill_n(looped.begin() + index + 1, with_body(function, index).size() - 1, true);
  return looped;
}

Loop::Loop(const Function& function, std::size_t index, const std::set<int>& dying)
    : rows_(function.instructions[index].arguments[1].integer),
      tile_(function.instructions[index].arguments[2].integer.fixed),
      body_{.name = function.name,
            .chunk = function.chunk,
            .phase = function.phase,
            .values = function.values} {
  for (TensorType& type : body_.values) std::ranges::replace(type.shape, rows_, kSampleCount);
  std::set<int> known;
  for (Instruction instruction : with_body(function, index).subspan(1)) {
    for (const int value : values_in(instruction.arguments)) {
      if (known.insert(value).second) body_.arguments.push_back({.value = value});
    }
    for (const int value : instruction.results) {
      if (value >= 0 && known.insert(value).second && !dying.contains(value))
        body_.results.push_back({.value = value});
    }
    count_rows_as_samples(instruction.arguments, rows_);
    body_.instructions.push_back(std::move(instruction));
  }
  for (Fusion fusion : function.fusions) {
    fusion.first -= static_cast<int>(index) + 1;
    if (fusion.first >= 0 && fusion.first < std::ssize(body_.instructions)) body_.fusions.push_back(fusion);
  }
}

std::optional<std::int64_t> Loop::row_axis(int value) const {
  const std::vector<Size>& shape = body_.values[value].shape;
  const auto found = std::ranges::find(shape, kSampleCount);
  return found == shape.end() ? std::nullopt : std::optional(found - shape.begin());
}

void Loop::run(Frame& frame, const Call& call_body) const {
  const std::int64_t rows = rows_.at(frame.samples->extent());
  const std::int64_t tiles = std::max<std::int64_t>(1, (rows + tile_ - 1) / tile_);
  for (std::int64_t number = 0; number < tiles; ++number) {
    const std::int64_t first = rows * number / tiles;
    const Microbatch tile{.count = (rows * (number + 1) / tiles) - first,
                          .variables = frame.samples->variables};
    std::vector<at::Tensor> arguments;
    for (const auto [value, slot] : body_.arguments) {
      const std::optional<std::int64_t> axis = row_axis(value);
      arguments.push_back(axis ? frame.values[value].narrow(*axis, first, tile.count) : frame.values[value]);
    }
    const std::vector<at::Tensor> results = call_body(tile, std::move(arguments));
    for (std::size_t index = 0; index < results.size(); ++index) {
      const at::Tensor& part = results[index];
      at::Tensor& whole = frame.values[body_.results[index].value];
      if (const std::optional<std::int64_t> axis = row_axis(body_.results[index].value)) {
        std::vector<std::int64_t> sizes = part.sizes().vec();
        sizes[*axis] = rows;
        if (number == 0) whole = part.new_empty(sizes);
        whole.narrow(*axis, first, tile.count).copy_(part);
        continue;
      }
      whole = number == 0 ? part.to(at::toOpMathType(part.scalar_type()), false, true) : whole.add_(part);
      if (number + 1 == tiles) whole = whole.to(part.scalar_type());
    }
  }
}

}  // namespace baton
