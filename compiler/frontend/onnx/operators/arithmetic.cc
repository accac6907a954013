// Element-wise arithmetic, comparisons, logic, casts and matrix products.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

template <Tensor (*function)(const Tensor&)>
Tensor unary(const Call& c) {
  return function(c[0]);
}

template <Tensor (*function)(const Tensor&, const Tensor&)>
Tensor binary(const Call& c) {
  return function(c[0], c[1]);
}

template <Tensor (*function)(const Tensor&, const Tensor&)>
Tensor folded(const Call& c) {
  Tensor result = c[0];
  for (std::size_t i = 1; i < c.operands.size(); ++i) result = function(result, c[i]);
  return result;
}

Tensor plus(const Tensor& a, const Tensor& b) { return a + b; }

/// A constant that can be passed as a number without changing the shape of the result.
bool is_number(const Call& c, std::size_t operand) {
  return c.is_constant(operand) && c[operand].numel() == 1 && c[operand].dim() <= c[0].dim();
}

Tensor divide(const Call& c) { return c[0].is_floating_point() ? c[0] / c[1] : at::div(c[0], c[1], "trunc"); }

Tensor power(const Call& c) {
  return (is_number(c, 1) ? c[0].pow(c[1].item()) : c[0].pow(c[1])).to(c[0].scalar_type());
}

Tensor clip(const Call& c) {
  if (!c.has(1) && !c.has(2)) return c[0];
  if ((c.has(1) && !is_number(c, 1)) || (c.has(2) && !is_number(c, 2))) {
    return c[0].clamp(c.optional(1), c.optional(2));
  }
  const auto bound = [&](std::size_t i) { return c.has(i) ? std::optional(c[i].item()) : std::nullopt; };
  return c[0].clamp(bound(1), bound(2));
}

Tensor is_infinite(const Call& c) {
  const bool negative = c.flag("detect_negative", true);
  const bool positive = c.flag("detect_positive", true);
  if (negative == positive) return positive ? c[0].isinf() : at::zeros_like(c[0], at::kBool);
  return positive ? c[0].isposinf() : c[0].isneginf();
}

Tensor shift(const Call& c) {
  return c.text("direction", "") == "LEFT" ? c[0].bitwise_left_shift(c[1]) : c[0].bitwise_right_shift(c[1]);
}

Tensor gemm(const Call& c) {
  const Tensor a = c.flag("transA") ? c[0].t() : c[0];
  const Tensor b = c.flag("transB") ? c[1].t() : c[1];
  const double alpha = c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  if (!c.has(2)) return alpha == 1 ? a.mm(b) : a.mm(b) * alpha;
  return alpha == 1 && beta == 1 ? at::addmm(c[2], a, b) : at::addmm(c[2], a, b, beta, alpha);
}

/// `transB` and the bias are not ONNX's: the reader adds them where it recognises a linear layer.
Tensor matmul(const Call& c) {
  if (c.flag("transB")) return at::linear(c[0], c[1], c.optional(2));
  return c.has(2) ? at::linear(c[0], c[1].t(), c[2]) : at::matmul(c[0], c[1]);
}

}  // namespace

Handlers arithmetic_handlers() {
  return {
      {"Abs", unary<at::abs>},
      {"Acos", unary<at::acos>},
      {"Acosh", unary<at::acosh>},
      {"Add", binary<plus>},
      {"And", binary<at::logical_and>},
      {"Asin", unary<at::asin>},
      {"Asinh", unary<at::asinh>},
      {"Atan", unary<at::atan>},
      {"Atanh", unary<at::atanh>},
      {"BitShift", shift},
      {"BitwiseAnd", binary<at::bitwise_and>},
      {"BitwiseNot", unary<at::bitwise_not>},
      {"BitwiseOr", binary<at::bitwise_or>},
      {"BitwiseXor", binary<at::bitwise_xor>},
      {"Cast", [](const Call& c) { return c[0].to(scalar_type_of(c.integer("to"))); }},
      {"CastLike", [](const Call& c) { return c[0].to(c[1].scalar_type()); }},
      {"Ceil", unary<at::ceil>},
      {"Clip", clip},
      {"Cos", unary<at::cos>},
      {"Cosh", unary<at::cosh>},
      {"Det", unary<at::linalg_det>},
      {"Div", divide},
      {"Einsum", [](const Call& c) { return at::einsum(c.text("equation", ""), c.tensors()); }},
      {"Equal", binary<at::eq>},
      {"Erf", unary<at::erf>},
      {"Exp", unary<at::exp>},
      {"Floor", unary<at::floor>},
      {"Gemm", gemm},
      {"Greater", binary<at::gt>},
      {"GreaterOrEqual", binary<at::ge>},
      {"IsInf", is_infinite},
      {"IsNaN", unary<at::isnan>},
      {"Less", binary<at::lt>},
      {"LessOrEqual", binary<at::le>},
      {"Log", unary<at::log>},
      {"MatMul", matmul},
      {"Max", folded<at::maximum>},
      {"Mean", [](const Call& c) { return folded<plus>(c) / std::ssize(c.operands); }},
      {"Min", folded<at::minimum>},
      {"Mod", [](const Call& c) { return c.flag("fmod") ? c[0].fmod(c[1]) : c[0].remainder(c[1]); }},
      {"Mul", binary<at::mul>},
      {"Neg", unary<at::neg>},
      {"Not", unary<at::logical_not>},
      {"Or", binary<at::logical_or>},
      {"Pow", power},
      {"Reciprocal", unary<at::reciprocal>},
      {"Round", unary<at::round>},
      {"Sign", unary<at::sign>},
      {"Sin", unary<at::sin>},
      {"Sinh", unary<at::sinh>},
      {"Sqrt", unary<at::sqrt>},
      {"Sub", [](const Call& c) { return c[0] - c[1]; }},
      {"Sum", folded<plus>},
      {"Tan", unary<at::tan>},
      {"Where", [](const Call& c) { return at::where(c[0], c[1], c[2]); }},
      {"Xor", binary<at::logical_xor>},
  };
}

}  // namespace baton::onnx_frontend
