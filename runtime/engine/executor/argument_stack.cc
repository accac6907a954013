#include "runtime/engine/executor/argument_stack.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/engine/executor/arguments.h"

namespace baton {
namespace {

bool has_variables(const Argument& argument) {
  return argument.integer.terms != nullptr || std::ranges::any_of(argument.list, has_variables);
}

}  // namespace

ArgumentStack::ArgumentStack(const std::vector<Argument>& arguments, const c10::FunctionSchema& schema,
                             const std::set<int>& dying, c10::Device device)
    : arguments_(arguments), schema_(schema), device_(device) {
  if (arguments.size() != schema.arguments().size()) {
    throw std::runtime_error(
        fmt::format("it has {} arguments and takes {}", arguments.size(), schema.arguments().size()));
  }
  const std::vector<int> used = values_in(arguments);
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    const Argument& argument = arguments[position];
    if (values_in({argument}).empty() && !has_variables(argument)) continue;
    const bool movable = argument.kind == Argument::Kind::value && dying.contains(argument.value) &&
                         std::ranges::count(used, argument.value) == 1;
    operands_.push_back({.position = position, .movable = movable});
  }
}

const torch::jit::Stack& ArgumentStack::constants(std::int64_t samples) {
  if (const auto found = constants_.find(samples); found != constants_.end()) return found->second;
  torch::jit::Stack stack(arguments_.size());
  for (std::size_t position = 0; position < stack.size(); ++position) {
    if (std::ranges::count(operands_, position, &Operand::position) != 0) continue;
    stack[position] = to_ivalue(arguments_[position], schema_.arguments()[position], samples, device_, {});
  }
  return constants_[samples] = std::move(stack);
}

void ArgumentStack::fill(torch::jit::Stack& stack, Frame& frame) {
  stack = constants(frame.samples->count);
  for (const auto [position, movable] : operands_) {
    const Argument& argument = arguments_[position];
    if (movable) {
      stack[position] = std::move(frame.values[argument.value]);
    } else if (argument.kind == Argument::Kind::value) {
      stack[position] = frame.values[argument.value];
    } else {
      stack[position] = to_ivalue(argument, schema_.arguments()[position], frame.samples->extent(), device_,
                                  [&](int value) { return frame.values[value]; });
    }
  }
}

}  // namespace baton
