#include "compiler/frontend/exported/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

namespace baton::exported {
namespace {

using c10::IValue;
using Numbers = std::vector<IValue>;

double real(const IValue& number) { return number.toScalar().toDouble(); }
std::int64_t integer(const IValue& number) { return number.toScalar().toLong(); }
bool truth(const IValue& number) { return real(number) != 0; }
bool all_integers(const Numbers& numbers) { return std::ranges::none_of(numbers, &IValue::isDouble); }

/// Integers stay integers, as in Python.
template <typename Function>
IValue binary(const Numbers& x) {
  if (all_integers(x)) return Function{}(integer(x.at(0)), integer(x.at(1)));
  return Function{}(real(x.at(0)), real(x.at(1)));
}

template <typename Function>
IValue bitwise(const Numbers& x) {
  const std::int64_t bits = Function{}(integer(x.at(0)), integer(x.at(1)));
  return x[0].isBool() && x[1].isBool() ? IValue(bits != 0) : IValue(bits);
}

IValue floor_divide(const Numbers& x) {
  TORCH_CHECK(truth(x.at(1)), "a size is divided by zero");
  if (!all_integers(x)) return std::floor(real(x[0]) / real(x[1]));
  const std::int64_t a = integer(x[0]);
  const std::int64_t b = integer(x[1]);
  return (a / b) - static_cast<std::int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

IValue modulo(const Numbers& x) {
  return binary<std::minus<>>({x.at(0), binary<std::multiplies<>>({floor_divide(x), x.at(1)})});
}

IValue power(const Numbers& x) {
  const double result = std::pow(real(x.at(0)), real(x.at(1)));
  return all_integers(x) && integer(x[1]) >= 0 ? IValue(integer(result)) : IValue(result);
}

IValue truncate(const Numbers& x) { return integer(x.at(0)); }
IValue square_root(const Numbers& x) { return std::sqrt(real(x.at(0))); }

IValue sum(const Numbers& x) {
  const std::vector<std::int64_t> terms = x.at(0).toIntVector();
  return std::reduce(terms.begin(), terms.end());
}

}  // namespace

Arithmetic find_arithmetic(std::string_view target) {
  static const std::map<std::string_view, Arithmetic> functions = {
      {"_operator.add", binary<std::plus<>>},
      {"_operator.sub", binary<std::minus<>>},
      {"_operator.mul", binary<std::multiplies<>>},
      {"_operator.floordiv", floor_divide},
      {"_operator.mod", modulo},
      {"_operator.pow", power},
      {"_operator.truediv", [](const Numbers& x) -> IValue { return real(x.at(0)) / real(x.at(1)); }},
      {"_operator.neg", [](const Numbers& x) { return binary<std::minus<>>({0, x.at(0)}); }},
      {"_operator.pos", [](const Numbers& x) { return x.at(0); }},
      {"_operator.lshift",
       [](const Numbers& x) { return binary<std::multiplies<>>({x.at(0), power({2, x.at(1)})}); }},
      {"_operator.rshift", [](const Numbers& x) { return floor_divide({x.at(0), power({2, x.at(1)})}); }},
      {"_operator.eq", binary<std::equal_to<>>},
      {"_operator.ne", binary<std::not_equal_to<>>},
      {"_operator.lt", binary<std::less<>>},
      {"_operator.le", binary<std::less_equal<>>},
      {"_operator.gt", binary<std::greater<>>},
      {"_operator.ge", binary<std::greater_equal<>>},
      {"_operator.and_", bitwise<std::bit_and<>>},
      {"_operator.or_", bitwise<std::bit_or<>>},
      {"math.trunc", truncate},
      {"math.floor", [](const Numbers& x) -> IValue { return integer(std::floor(real(x.at(0)))); }},
      {"math.ceil", [](const Numbers& x) -> IValue { return integer(std::ceil(real(x.at(0)))); }},
      {"torch.sym_int", truncate},
      {"torch.sym_float", [](const Numbers& x) -> IValue { return real(x.at(0)); }},
      {"torch.sym_not", [](const Numbers& x) -> IValue { return !truth(x.at(0)); }},
      {"torch.sym_ite", [](const Numbers& x) { return x.at(truth(x.at(0)) ? 1 : 2); }},
      {"torch.sym_max", [](const Numbers& x) { return x.at(real(x.at(0)) < real(x.at(1)) ? 1 : 0); }},
      {"torch.sym_min", [](const Numbers& x) { return x.at(real(x.at(0)) > real(x.at(1)) ? 1 : 0); }},
      {"torch.sym_sqrt", square_root},
      {"torch._sym_sqrt", square_root},
      {"torch.sym_sum", sum},
  };
  const auto found = functions.find(target);
  return found == functions.end() ? nullptr : found->second;
}

std::string_view aten_name_of(Arithmetic function) {
  static const std::map<std::string_view, std::string_view> names = {
      {"_operator.add", "add"},     {"_operator.sub", "sub"}, {"_operator.mul", "mul"},
      {"_operator.truediv", "div"}, {"_operator.pow", "pow"}, {"_operator.neg", "neg"},
      {"torch.sym_max", "max"},     {"torch.sym_min", "min"}, {"torch.sym_sqrt", "sqrt"},
      {"torch.sym_float", "Float"}};
  for (const auto& [target, name] : names) {
    if (find_arithmetic(target) == function) return name;
  }
  return "";
}

}  // namespace baton::exported
