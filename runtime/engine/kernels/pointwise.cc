#include "runtime/engine/kernels/pointwise.h"

#include "runtime/engine/kernels/tensors.h"
#include "runtime/engine/kernels/vector_math.h"

namespace baton::pointwise {
namespace {

using simd::Floats;

template <class Function>
void transform(const at::Tensor& result, const at::Tensor& first, const at::Tensor& second,
               const Function& function) {
  simd::for_elements(
      first.numel(), [=, x = floats_of(first), y = floats_of(second), out = mutable_floats_of(result)](
                         std::int64_t i, std::int64_t count) BATON_INLINE {
        simd::store(out + i, function(simd::load(x + i, count), simd::load(y + i, count)), count);
      });
}

template <class Function>
at::Tensor binary(const at::Tensor& first, const at::Tensor& second, const Function& function) {
  const at::Tensor& spare = is_disposable(first) ? first : second;
  at::Tensor result = is_disposable(spare) ? spare : new_floats(first.sizes(), first.strides());
  transform(result, first, second, function);
  return result;
}

/// A distribution function and its derivative.
struct Distribution {
  Floats below;
  Floats density;
};

/// The normal distribution, by Abramowitz and Stegun's formula 26.2.17, which is off by less than 1e-7.
BATON_INLINE inline Distribution normal(Floats x) {
  const Floats density = simd::exp_of_negative(x * x * -0.5F) * 0.398942280F;
  const Floats t = 1.0F / ((__builtin_elementwise_abs(x) * 0.2316419F) + 1.0F);
  Floats series = 1.330274429F;
  for (const float factor : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
    series = (series * t) + factor;
  const Floats tail = density * t * series;
  return {x < 0.0F ? tail : 1.0F - tail, density};
}

/// GELU's stand-in for it: (1 + tanh u) / 2, which is the logistic function of 2u.
BATON_INLINE inline Distribution nearly_normal(Floats x) {
  constexpr float linear = 1.59576912F;
  constexpr float cubic = linear * 0.044715F;
  const Floats small = simd::exp_of_negative(-__builtin_elementwise_abs(x * (linear + (cubic * x * x))));
  const Floats upper = 1.0F / (1.0F + small);
  const Floats lower = small * upper;
  return {x < 0.0F ? lower : upper, lower * upper * (linear + (3 * cubic * x * x))};
}

}  // namespace

at::Tensor add(const at::Tensor& first, const at::Tensor& second) {
  return binary(first, second, [](Floats x, Floats y) BATON_INLINE { return x + y; });
}

at::Tensor multiply(const at::Tensor& first, const at::Tensor& second) {
  return binary(first, second, [](Floats x, Floats y) BATON_INLINE { return x * y; });
}

at::Tensor relu(const at::Tensor& input) {
  return binary(input, input, [](Floats x, Floats) BATON_INLINE { return x < 0.0F ? Floats{} : x; });
}

at::Tensor threshold_backward(const at::Tensor& grad, const at::Tensor& input, float threshold) {
  return binary(grad, input, [=](Floats g, Floats x) BATON_INLINE { return x <= threshold ? Floats{} : g; });
}

at::Tensor gelu(const at::Tensor& input, bool with_tanh) {
  if (with_tanh)
    return binary(input, input, [](Floats x, Floats) BATON_INLINE { return x * nearly_normal(x).below; });
  return binary(input, input, [](Floats x, Floats) BATON_INLINE { return x * normal(x).below; });
}

at::Tensor gelu_backward(const at::Tensor& grad, const at::Tensor& input, bool with_tanh) {
  const auto chain = [](Floats g, Floats x, Distribution at)
                         BATON_INLINE { return g * (at.below + (x * at.density)); };
  if (with_tanh)
    return binary(grad, input,
                  [=](Floats g, Floats x) BATON_INLINE { return chain(g, x, nearly_normal(x)); });
  return binary(grad, input, [=](Floats g, Floats x) BATON_INLINE { return chain(g, x, normal(x)); });
}

void accumulate(const at::Tensor& sum, const at::Tensor& part, bool keep_sum) {
  transform(sum, sum, part, [=](Floats old, Floats x) BATON_INLINE { return keep_sum ? old + x : x; });
}

}  // namespace baton::pointwise
