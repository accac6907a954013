#include "passes/codegen/formulas.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "compiler/operators/table.h"
#include "runtime/engine/executor/arguments.h"

namespace baton::codegen {
namespace {

using Kind = Argument::Kind;

std::string_view family_of(const Instruction& instruction) {
  constexpr std::string_view prefix = "aten::";
  const std::string_view name = instruction.name;
  return name.starts_with(prefix) ? name.substr(0, name.find('.')).substr(prefix.size()) : "";
}

bool reduces_last_axis_alone(const Instruction& instruction, const Function& function) {
  const std::vector<Size>& shape = function.values[instruction.arguments[0].value].shape;
  const bool same_rank = function.values[instruction.results[0]].shape.size() == shape.size();
  if (!same_rank || shape.empty() || shape.back() == Size{.fixed = 1}) return false;
  const Argument& axes = instruction.arguments.at(family_of(instruction).ends_with("backward_data") ? 2 : 1);
  const Argument& axis = axes.list.size() == 1 ? axes.list[0] : axes;
  return axis.kind == Kind::integer &&
         (axis.integer.fixed == -1 || axis.integer.fixed == std::ssize(shape) - 1);
}

bool has_fitting_types(const Instruction& instruction, const Function& function, Target target) {
  std::set<DType> types;
  for (const int value : values_in(instruction.arguments)) types.insert(function.values[value].dtype);
  // Arithmetic on truth values alone would follow other rules.
  if (std::ranges::none_of(types, is_floating)) return false;
  const DType result = function.values[instruction.results[0]].dtype;
  // LibTorch rounds a number to the narrow type before it compares with it.
  if (result == DType::boolean && std::ranges::any_of(types, is_half)) return false;
  types.insert(result);
  if (family_of(instruction) == "_to_copy" && (types.size() != 2 || types.contains(DType::boolean)))
    return false;
  return std::ranges::all_of(types,
                             [&](DType type) { return type == DType::boolean || takes(target, type); });
}

}  // namespace

bool reduces_rows(const Instruction& instruction) {
  return operators::named(family_of(instruction)).has(operators::kReduces);
}

bool gains_alone(const Instruction& instruction) {
  return operators::named(family_of(instruction)).has(operators::kGainsAlone);
}

bool has_formula(const Instruction& instruction, const Function& function, Target target) {
  static const std::set<std::string_view> overloads = {"",     "Tensor", "Scalar",     "Tensor_Scalar",
                                                       "self", "dim",    "dim_IntList"};
  const std::string_view family = family_of(instruction);
  const std::size_t dot = instruction.name.find('.');
  if (instruction.opcode != Instruction::Opcode::call || operators::named(family).formula == nullptr ||
      !overloads.contains(dot == std::string::npos ? "" : instruction.name.substr(dot + 1)) ||
      instruction.results.size() != 1 || instruction.results[0] < 0) {
    return false;
  }
  if (!has_fitting_types(instruction, function, target)) return false;
  if (std::ranges::any_of(instruction.arguments,
                          [](const Argument& argument) { return !argument.integer.is_fixed(); }))
    return false;
  if (family == "pow") {
    const Argument& exponent = instruction.arguments.at(1);
    static const std::set<double> exponents = {-2, -1, -0.5, 0.5, 1, 2, 3};
    return exponent.kind != Kind::value && instruction.arguments[0].kind == Kind::value &&
           exponents.contains(exponent.kind == Kind::real ? exponent.real
                                                          : static_cast<double>(exponent.integer.fixed));
  }
  return !reduces_rows(instruction) || reduces_last_axis_alone(instruction, function);
}

Term formula_of(const Instruction& instruction, Expression& expression,
                const std::function<Term(int)>& value) {
  return operators::named(family_of(instruction))
      .formula({.instruction = instruction, .expression = expression, .value = value});
}

}  // namespace baton::codegen
