#include "compiler/operators/terms.h"

#include <numbers>

namespace baton::operators::terms {

using enum Node::Kind;

Term node(Node::Kind kind, Term x) { return Term::of(kind, {x}); }
Term where(Term condition, Term yes, Term no) { return Term::of(select, {condition, yes, no}); }
Term equals(Term a, Term b) { return Term::of(equal, {a, b}); }
Term clamp(Term x, Term least, Term most) { return where(x < least, least, where(most < x, most, x)); }
Term sigmoid(Term x) { return 1 / (1 + node(exp, -x)); }
Term centred(Term x) { return x - node(maximum, x); }
Term softmax(Term x) { return node(exp, centred(x)) * (1 / node(sum, node(exp, centred(x)))); }

constexpr double kGeluFactor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;
/// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits far out on the left.
Term gelu_share(Term x, bool with_tanh) {
  if (with_tanh) return sigmoid(2 * kGeluFactor * (x + (kGeluCubic * x * x * x)));
  return 0.5 * (1 + node(erf, x * (1 / std::numbers::sqrt2)));
}

Term gelu_slope(Term x, bool with_tanh) {
  const Term share = gelu_share(x, with_tanh);
  const Term density =
      with_tanh ? 4 * share * (1 - share) * (1 + (3 * kGeluCubic * x * x)) : node(exp, x * x * -0.5);
  return share + (x * density * (kGeluFactor / 2));
}

Term power(Term x, double exponent) {
  if (exponent < 0) return 1 / power(x, -exponent);
  if (exponent == 0.5) return node(sqrt, x);
  return exponent == 1 ? x : power(x, exponent - 1) * x;
}

}  // namespace baton::operators::terms
