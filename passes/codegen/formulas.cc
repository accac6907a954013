#include "passes/codegen/formulas.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numbers>
#include <set>
#include <string_view>

#include "runtime/executor/arguments.h"

namespace baton::codegen {
namespace {

using enum Node::Kind;
using Kind = Argument::Kind;

/// An instruction's arguments as terms.
struct Call {
  const Instruction& instruction;
  Expression& expression;
  const std::function<Term(int)>& value;

  Term operator[](int position) const {
    const Argument& argument = instruction.arguments.at(position);
    return argument.kind == Kind::value ? value(argument.value) : expression.constant(number(position));
  }
  double number(int position) const {
    const Argument& argument = instruction.arguments.at(position);
    if (argument.kind == Kind::boolean) return argument.boolean ? 1 : 0;
    return argument.kind == Kind::real ? argument.real : static_cast<double>(argument.integer.fixed);
  }
  bool says(int position, std::string_view text) const {
    return instruction.arguments.at(position).text == text;
  }
};

Term of(Node::Kind kind, Term x) { return Term::of(kind, {x}); }
Term where(Term condition, Term yes, Term no) { return Term::of(select, {condition, yes, no}); }
Term equals(Term a, Term b) { return Term::of(equal, {a, b}); }
Term clamp(Term x, Term least, Term most) { return where(x < least, least, where(most < x, most, x)); }
Term sigmoid(Term x) { return 1 / (1 + of(exp, -x)); }
Term centred(Term x) { return x - of(maximum, x); }
Term softmax(Term x) { return of(exp, centred(x)) * (1 / of(sum, of(exp, centred(x)))); }

constexpr double kGeluFactor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;
/// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits far out on the left.
Term gelu_share(Term x, bool with_tanh) {
  if (with_tanh) return sigmoid(2 * kGeluFactor * (x + (kGeluCubic * x * x * x)));
  return 0.5 * (1 + of(erf, x * (1 / std::numbers::sqrt2)));
}

Term gelu_slope(Term x, bool with_tanh) {
  const Term share = gelu_share(x, with_tanh);
  const Term density =
      with_tanh ? 4 * share * (1 - share) * (1 + (3 * kGeluCubic * x * x)) : of(exp, x * x * -0.5);
  return share + (x * density * (kGeluFactor / 2));
}

Term power(Term x, double exponent) {
  if (exponent < 0) return 1 / power(x, -exponent);
  if (exponent == 0.5) return of(sqrt, x);
  return exponent == 1 ? x : power(x, exponent - 1) * x;
}

using Formula = Term (*)(const Call&);

/// By the operator's name without its overload.
const std::map<std::string_view, Formula>& formulas() {
  static const std::map<std::string_view, Formula> table = {
      {"add", [](const Call& a) { return a[0] + (a[1] * a[2]); }},
      {"sub", [](const Call& a) { return a[0] - (a[1] * a[2]); }},
      {"rsub", [](const Call& a) { return a[1] - (a[0] * a[2]); }},
      {"mul", [](const Call& a) { return a[0] * a[1]; }},
      {"div", [](const Call& a) { return a[0] / a[1]; }},
      {"addcmul", [](const Call& a) { return a[0] + (a[3] * a[1] * a[2]); }},
      {"neg", [](const Call& a) { return -a[0]; }},
      {"abs", [](const Call& a) { return of(absolute, a[0]); }},
      {"reciprocal", [](const Call& a) { return 1 / a[0]; }},
      {"sqrt", [](const Call& a) { return of(sqrt, a[0]); }},
      {"rsqrt", [](const Call& a) { return 1 / of(sqrt, a[0]); }},
      {"pow", [](const Call& a) { return power(a[0], a.number(1)); }},
      {"exp", [](const Call& a) { return of(exp, a[0]); }},
      {"log", [](const Call& a) { return of(log, a[0]); }},
      {"erf", [](const Call& a) { return of(erf, a[0]); }},
      {"expand", [](const Call& a) { return a[0]; }},
      {"lt", [](const Call& a) { return a[0] < a[1]; }},
      {"le", [](const Call& a) { return a[0] <= a[1]; }},
      {"gt", [](const Call& a) { return a[1] < a[0]; }},
      {"ge", [](const Call& a) { return a[1] <= a[0]; }},
      {"eq", [](const Call& a) { return equals(a[0], a[1]); }},
      {"where", [](const Call& a) { return where(a[0], a[1], a[2]); }},
      {"masked_fill", [](const Call& a) { return where(a[1], a[2], a[0]); }},
      {"relu", [](const Call& a) { return where(a[0] < 0, 0, a[0]); }},
      {"threshold_backward", [](const Call& a) { return where(a[1] <= a[2], 0, a[0]); }},
      {"leaky_relu", [](const Call& a) { return where(0 < a[0], a[0], a[0] * a[1]); }},
      {"leaky_relu_backward", [](const Call& a) { return where(0 < a[1], a[0], a[0] * a[2]); }},
      {"hardtanh", [](const Call& a) { return clamp(a[0], a[1], a[2]); }},
      {"hardtanh_backward", [](const Call& a) { return where(a[2] < a[1], where(a[1] < a[3], a[0], 0), 0); }},
      {"hardsigmoid", [](const Call& a) { return clamp(a[0] + 3, 0, 6) / 6; }},
      {"hardswish", [](const Call& a) { return a[0] * clamp(a[0] + 3, 0, 6) / 6; }},
      {"tanh", [](const Call& a) { return of(tanh, a[0]); }},
      {"tanh_backward", [](const Call& a) { return a[0] * (1 - (a[1] * a[1])); }},
      {"sigmoid", [](const Call& a) { return sigmoid(a[0]); }},
      {"sigmoid_backward", [](const Call& a) { return a[0] * (1 - a[1]) * a[1]; }},
      {"silu", [](const Call& a) { return a[0] * sigmoid(a[0]); }},
      {"silu_backward",
       [](const Call& a) { return a[0] * sigmoid(a[1]) * (1 + (a[1] * (1 - sigmoid(a[1])))); }},
      {"gelu", [](const Call& a) { return a[0] * gelu_share(a[0], a.says(1, "tanh")); }},
      {"gelu_backward", [](const Call& a) { return a[0] * gelu_slope(a[1], a.says(2, "tanh")); }},
      {"sum", [](const Call& a) { return of(sum, a[0]); }},
      {"mean", [](const Call& a) { return of(sum, a[0]) / of(columns, a[0]); }},
      {"amax", [](const Call& a) { return of(maximum, a[0]); }},
      {"_softmax", [](const Call& a) { return softmax(a[0]); }},
      {"_safe_softmax",
       [](const Call& a) {
         return where(equals(of(maximum, a[0]), -std::numeric_limits<double>::infinity()), 0, softmax(a[0]));
       }},
      {"_softmax_backward_data", [](const Call& a) { return a[1] * (a[0] - of(sum, a[0] * a[1])); }},
      {"_log_softmax",
       [](const Call& a) { return centred(a[0]) - of(log, of(sum, of(exp, centred(a[0])))); }},
      {"_log_softmax_backward_data", [](const Call& a) { return a[0] - (of(exp, a[1]) * of(sum, a[0])); }},
  };
  return table;
}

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

}  // namespace

bool reduces_rows(const Instruction& instruction) {
  const std::string_view family = family_of(instruction);
  return family == "sum" || family == "mean" || family == "amax" ||
         family.find("softmax") != std::string_view::npos;
}

bool gains_alone(const Instruction& instruction) {
  static const std::set<std::string_view> families = {"tanh", "sigmoid", "silu", "silu_backward", "erf"};
  return families.contains(family_of(instruction));
}

bool has_formula(const Instruction& instruction, const Function& function) {
  static const std::set<std::string_view> overloads = {"",     "Tensor", "Scalar",     "Tensor_Scalar",
                                                       "self", "dim",    "dim_IntList"};
  const std::string_view family = family_of(instruction);
  const std::size_t dot = instruction.name.find('.');
  if (instruction.opcode != Instruction::Opcode::call || !formulas().contains(family) ||
      !overloads.contains(dot == std::string::npos ? "" : instruction.name.substr(dot + 1)) ||
      instruction.results.size() != 1 || instruction.results[0] < 0) {
    return false;
  }
  // Arithmetic on truth values alone would follow other rules, so each instruction needs a float.
  const auto is = [&](DType dtype) {
    return [&function, dtype](int value) { return function.values[value].dtype == dtype; };
  };
  std::vector<int> values = values_in(instruction.arguments);
  if (std::ranges::none_of(values, is(DType::f32))) return false;
  values.push_back(instruction.results[0]);
  if (std::ranges::count_if(values, is(DType::f32)) + std::ranges::count_if(values, is(DType::boolean)) !=
      std::ssize(values))
    return false;
  if (std::ranges::any_of(instruction.arguments,
                          [](const Argument& argument) { return argument.integer.per_row != 0; }))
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
  return formulas().at(family_of(instruction))(
      {.instruction = instruction, .expression = expression, .value = value});
}

}  // namespace baton::codegen
