#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

inline Argument number(std::int64_t fixed, std::int64_t per_sample = 0) {
  return {.kind = Argument::Kind::integer, .integer = {.per_sample = per_sample, .fixed = fixed}};
}
inline Argument real(double value) { return {.kind = Argument::Kind::real, .real = value}; }
inline Argument flag(bool value) { return {.kind = Argument::Kind::boolean, .boolean = value}; }
inline Argument list(std::vector<Argument> items) {
  return {.kind = Argument::Kind::list, .list = std::move(items)};
}

/// Writes a function by hand. Slots play no part.
struct FunctionBuilder {
  Argument new_value(const TensorType& type) {
    function.values.push_back(type);
    return {.kind = Argument::Kind::value, .value = static_cast<int>(function.values.size()) - 1};
  }
  Argument argument(const TensorType& type = {}) {
    Argument value = new_value(type);
    function.arguments.push_back({.value = value.value});
    return value;
  }
  Argument add(Instruction::Opcode opcode, std::string name, std::vector<Argument> arguments = {},
               const TensorType& type = {}) {
    Argument value = new_value(type);
    function.instructions.push_back({.opcode = opcode,
                                     .name = std::move(name),
                                     .arguments = std::move(arguments),
                                     .results = {value.value}});
    return value;
  }
  Argument call(const std::string& name, std::vector<Argument> arguments, const TensorType& type = {}) {
    return add(Instruction::Opcode::call, "aten::" + name, std::move(arguments), type);
  }
  void give(const Argument& value) { function.results.push_back({.value = value.value}); }

  Function function;
};

}  // namespace baton
