#pragma once

#include <functional>
#include <string_view>

#include "compiler/operators/expression.h"
#include "runtime/program/function.h"

namespace baton::operators {

/// A call's arguments as terms. `value` gives that of an operand, by its number.
struct Terms {
  const std::vector<Argument>& arguments;
  Expression& expression;
  const std::function<Term(int)>& value;

  Term operator[](int position) const {
    const Argument& argument = arguments.at(position);
    return argument.kind == Argument::Kind::value ? value(argument.value)
                                                  : expression.constant(number(position));
  }
  double number(int position) const {
    const Argument& argument = arguments.at(position);
    if (argument.kind == Argument::Kind::boolean) return argument.boolean ? 1 : 0;
    return argument.kind == Argument::Kind::real ? argument.real
                                                 : static_cast<double>(argument.integer.fixed);
  }
  bool says(int position, std::string_view text) const { return arguments.at(position).text == text; }
};

// What the operators' formulas are written in.
namespace terms {

Term node(Node::Kind kind, Term x);
Term where(Term condition, Term yes, Term no);
Term equals(Term a, Term b);
Term clamp(Term x, Term least, Term most);
Term sigmoid(Term x);
/// Less the row's maximum.
Term centred(Term x);
Term softmax(Term x);
/// GELU is x times this.
Term gelu_share(Term x, bool with_tanh);
Term gelu_slope(Term x, bool with_tanh);
Term power(Term x, double exponent);

}  // namespace terms
}  // namespace baton::operators
