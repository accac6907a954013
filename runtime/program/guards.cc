#include "runtime/program/guards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/frontend/parser.h>
#include <torch/csrc/jit/frontend/tree_views.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

namespace jit = torch::jit;

/// Doubles hold every size exactly, and truth values as Python does.
using Formula = std::function<double(const Extent&)>;
using Unary = double (*)(double);
using Binary = double (*)(double, double);

/// It also bounds the depth of the parser's recursion.
constexpr std::size_t kLongestCondition = 1 << 13;

template <typename Operator>
double apply(double left, double right) {
  return static_cast<double>(Operator{}(left, right));
}

Binary binary_operator(int kind) {
  static const std::map<int, Binary> operators = {
      {'+', apply<std::plus<>>},
      {'-', apply<std::minus<>>},
      {'*', apply<std::multiplies<>>},
      {'/', apply<std::divides<>>},
      {'%', [](double a, double b) { return a - (b * std::floor(a / b)); }},
      {jit::TK_FLOOR_DIV, [](double a, double b) { return std::floor(a / b); }},
      {jit::TK_POW, [](double a, double b) { return std::pow(a, b); }},
      {'<', apply<std::less<>>},
      {'>', apply<std::greater<>>},
      {jit::TK_LE, apply<std::less_equal<>>},
      {jit::TK_GE, apply<std::greater_equal<>>},
      {jit::TK_EQ, apply<std::equal_to<>>},
      {jit::TK_NE, apply<std::not_equal_to<>>},
      {jit::TK_AND, apply<std::logical_and<>>},
      {jit::TK_OR, apply<std::logical_or<>>},
      {'&', [](double a, double b) { return static_cast<double>(std::llround(a) & std::llround(b)); }},
      {'|', [](double a, double b) { return static_cast<double>(std::llround(a) | std::llround(b)); }}};
  TORCH_CHECK(operators.contains(kind), "it has the operator ", jit::kindToString(kind));
  return operators.at(kind);
}

Formula joined(Binary join, Formula left, Formula right) {
  return [join, left = std::move(left), right = std::move(right)](const Extent& batch) {
    return join(left(batch), right(batch));
  };
}

Formula mapped(Unary map, Formula operand) {
  return [map, operand = std::move(operand)](const Extent& batch) { return map(operand(batch)); };
}

Formula formula_of(const jit::Expr& expression);

/// By the last part of its name, so `math.floor`, `torch.sym_max` and `max` need no more.
Formula call_of(const jit::Apply& call) {
  static const std::map<std::string, Unary> functions = {
      {"float", [](double a) { return a; }},
      {"int", [](double a) { return std::trunc(a); }},
      {"trunc", [](double a) { return std::trunc(a); }},
      {"floor", [](double a) { return std::floor(a); }},
      {"ceil", [](double a) { return std::ceil(a); }},
      {"round", [](double a) { return std::nearbyint(a); }},
      {"abs", [](double a) { return std::abs(a); }},
      {"sqrt", [](double a) { return std::sqrt(a); }},
      {"log2", [](double a) { return std::log2(a); }}};
  const jit::Expr callee = call.callee();
  std::string name = (callee.kind() == '.' ? jit::Select(callee).selector() : jit::Var(callee).name()).name();
  name.erase(0, name.rfind('_') + 1);
  TORCH_CHECK(!call.inputs().empty(), "it calls ", name, " without an argument");
  Formula result = formula_of(call.inputs()[0]);
  if (name != "max" && name != "min") {
    TORCH_CHECK(functions.contains(name) && call.inputs().size() == 1, "it calls ", name);
    return mapped(functions.at(name), std::move(result));
  }
  const Binary choose = name == "max" ? Binary{std::fmax} : Binary{std::fmin};
  for (std::size_t index = 1; index < call.inputs().size(); ++index)
    result = joined(choose, std::move(result), formula_of(call.inputs()[index]));
  return result;
}

Formula variable(const std::string& name) {
  if (name == "n") return [](const Extent& batch) { return static_cast<double>(batch.samples); };
  TORCH_CHECK(name.size() > 1 && name[0] == 'l' && std::isdigit(name[1]) != 0, "it names ", name);
  return [number = std::stoul(name.substr(1))](const Extent& batch) {
    return number < batch.variables.size() ? static_cast<double>(batch.variables[number]) : NAN;
  };
}

Formula formula_of(const jit::Expr& expression) {
  const auto operand = [&](std::size_t index) {
    return formula_of(jit::Expr(expression.tree()->tree(index)));
  };
  const auto constant = [](double value) { return [value](const Extent& /*batch*/) { return value; }; };
  switch (expression.kind()) {
    case jit::TK_CONST:
      return constant(jit::Const(expression).asFloatingPoint());
    case jit::TK_TRUE:
      return constant(1);
    case jit::TK_FALSE:
      return constant(0);
    case jit::TK_VAR:
      return variable(jit::Var(expression).name().name());
    case jit::TK_APPLY:
      return call_of(jit::Apply(expression));
    case jit::TK_UNARY_MINUS:
      return mapped([](double a) { return -a; }, operand(0));
    case jit::TK_NOT:
      return mapped([](double a) { return a == 0 ? 1.0 : 0.0; }, operand(0));
    case jit::TK_IF_EXPR:
      return [test = operand(0), first = operand(1), second = operand(2)](const Extent& batch) {
        return (test(batch) != 0 ? first : second)(batch);
      };
    default: {
      const Binary join = binary_operator(expression.kind());
      return joined(join, operand(0), operand(1));
    }
  }
}

}  // namespace

GuardCheck::GuardCheck(const std::vector<Guard>& guards) {
  for (const Guard& guard : guards) {
    try {
      TORCH_CHECK(guard.condition.size() <= kLongestCondition, "it is too long");
      jit::Parser parser(std::make_shared<jit::Source>(guard.condition));
      guards_.emplace_back(guard, formula_of(parser.parseExp()));
    } catch (const std::exception& error) {
      throw UserError(fmt::format("cannot check what the model's export assumed, since {}\n  {:.400}",
                                  message_of(error), guard.text),
                      "export the model for fixed sizes, and pass --fixed-length and --drop-last");
    }
  }
  std::ranges::stable_sort(guards_, {}, [](const auto& entry) { return entry.first.condition.size(); });
}

const Guard* GuardCheck::broken(const Extent& batch) const {
  for (const auto& [guard, holds] : guards_) {
    if (holds(batch) == 0) return &guard;
  }
  return nullptr;
}

void GuardCheck::check(const Extent& batch, const std::vector<Input>& inputs, const std::string& name) const {
  const Guard* guard = broken(batch);
  if (guard == nullptr) return;
  std::vector<std::string> shapes;
  shapes.reserve(inputs.size());
  for (const Input& input : inputs)
    shapes.push_back(fmt::format("{} [{}]", input.name, fmt::join(input.type.sizes(batch), ",")));
  throw UserError(
      fmt::format("{} has {}, for which the model's export does not hold\n  forward loops or branches on a "
                  "size, and the export assumes {}",
                  name, fmt::join(shapes, ", "), guard->text),
      "give all batches the sizes of the export: --fixed-length pads them to the longest sequence, and "
      "--drop-last leaves out a short one");
}

}  // namespace baton
