// Batch norm in steps, between which the replicas add up their sums.

#include <ATen/ATen.h>
#include <torch/library.h>

namespace baton {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

bool given(const Optional& tensor) { return tensor && tensor->defined(); }

/// The count of each channel's elements, in a row like `sums`.
Tensor count_like(const Tensor& sums, const Tensor& input) {
  return at::full_like(sums, input.numel() / input.size(1));
}

/// Rows of doubles: each channel's count, sum, and sum of squares.
Tensor batch_moments(const Tensor& input) {
  const Tensor wide = input.to(c10::promoteTypes(input.scalar_type(), at::kFloat));
  const auto [narrow_mean, variance] = at::batch_norm_update_stats(wide, {}, {}, 0);
  const Tensor mean = narrow_mean.to(at::kDouble);
  const Tensor count = count_like(mean, input);
  return at::stack({count, count * mean, count * (mean.square() + variance)});
}

/// As `batch_norm`, with the statistics that `moments` give.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> batch_norm_by(const Tensor& input, const Optional& weight,
                                                                 const Optional& bias,
                                                                 const Optional& running_mean,
                                                                 const Optional& running_var, double momentum,
                                                                 double eps, const Tensor& moments) {
  const c10::ScalarType type =
      (given(weight) ? *weight : (given(running_mean) ? *running_mean : input)).scalar_type();
  const Tensor count = moments[0];
  const Tensor mean = moments[1] / count;
  const Tensor variance = (moments[2] / count - mean.square()).clamp_min(0);
  const auto moved = [&](const Optional& old, const Tensor& towards) {
    return given(old) ? at::lerp(old->to(at::kDouble), towards, momentum).to(old->dtype())
                      : at::empty({0}, input.options());
  };
  return {std::get<0>(
              at::native_batch_norm(input, weight, bias, mean.to(type), variance.to(type), false, 0, eps)),
          mean.to(type), (variance + eps).rsqrt().to(type), moved(running_mean, mean),
          moved(running_var, variance * count / (count - 1))};
}

/// The gradients of the weight and the bias, and then rows of doubles with the count and those two.
std::tuple<Tensor, Tensor, Tensor> batch_norm_sums(const Tensor& grad, const Tensor& input,
                                                   const Tensor& mean, const Tensor& invstd) {
  const auto [unused, of_weight, of_bias] = at::native_batch_norm_backward(
      grad, input, at::ones_like(mean), {}, {}, mean, invstd, true, 0, {false, true, true});
  const Tensor wide = of_weight.to(at::kDouble);
  return {of_weight, of_bias, at::stack({count_like(wide, input), wide, of_bias.to(at::kDouble)})};
}

/// That of the input.
Tensor batch_norm_gradient(const Tensor& grad, const Tensor& input, const Optional& weight,
                           const Tensor& mean, const Tensor& invstd, const Tensor& sums) {
  std::vector<std::int64_t> sizes(input.dim(), 1);
  sizes[1] = input.size(1);
  const auto spread = [&](const Tensor& channels) {
    return channels.to(c10::promoteTypes(input.scalar_type(), at::kFloat)).reshape(sizes);
  };
  const Tensor scale = given(weight) ? invstd.to(at::kDouble) * *weight : invstd.to(at::kDouble);
  return (input - spread(mean))
      .mul_(spread(-scale * invstd * sums[1] / sums[0]))
      .sub_(spread(scale * sums[2] / sums[0]))
      .addcmul_(grad, spread(scale))
      .to(input.dtype());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(baton, library) {
  const auto define = [&](const char* schema, auto kernel) {
    library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kernel));
  };
  define("batch_moments(Tensor input) -> Tensor", batch_moments);
  define(
      "batch_norm_by(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
      "float momentum, float eps, Tensor moments) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
      batch_norm_by);
  define("batch_norm_sums(Tensor grad, Tensor input, Tensor mean, Tensor invstd) -> (Tensor, Tensor, Tensor)",
         batch_norm_sums);
  define(
      "batch_norm_gradient(Tensor grad, Tensor input, Tensor? weight, Tensor mean, Tensor invstd, Tensor "
      "sums) -> Tensor",
      batch_norm_gradient);
}

}  // namespace baton
