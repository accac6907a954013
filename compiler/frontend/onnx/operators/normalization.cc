// Normalisation over the batch, the channels or the last axes.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

double epsilon(const Call& c) { return c.real("epsilon", 1e-5); }

Integers axes_from(std::int64_t first, const Tensor& x) {
  Integers axes(std::max<std::int64_t>(x.dim() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Values batch_norm(const Call& c) {
  const bool training = c.flag("training_mode", c.opset < 14 && c.wanted.size() > 1);
  const double update = 1 - c.real("momentum", 0.9);
  // Statistics that are the model's state move in place, and by PyTorch's rule: with the unbiased variance.
  if (!training || (c.is_weight(3) && c.is_weight(4))) {
    return {at::batch_norm(c[0], c[1], c[2], c[3], c[4], training, update, epsilon(c), false), c[3], c[4]};
  }
  const Tensor result = at::batch_norm(c[0], c[1], c[2], {}, {}, training, update, epsilon(c), false);
  if (!c.wants(1) && !c.wants(2)) return {result};
  Integers axes = axes_from(2, c[0]);
  axes.push_back(0);
  const auto [variance, mean] = at::var_mean(c[0], axes, /*unbiased=*/false);
  return {result, c[3].lerp(mean, update), c[4].lerp(variance, update)};
}

/// Before opset 21 there is one scale and one bias for each group.
Tensor group_norm(const Call& c) {
  const std::int64_t groups = c.integer("num_groups");
  const auto for_each_channel = [&](const Tensor& x) {
    if (x.numel() == c[0].size(1) || groups <= 0) return x;
    return x.unsqueeze(1).expand({groups, c[0].size(1) / groups}).flatten();
  };
  return at::group_norm(c[0], groups, for_each_channel(c[1]), for_each_channel(c[2]), epsilon(c));
}

Values layer_norm(const Call& c) {
  const at::IntArrayRef sizes = c[0].sizes().slice(c.axis(-1));
  const bool fits = c[1].sizes() == sizes && (!c.has(2) || c[2].sizes() == sizes);
  auto [result, mean, inverse_deviation] =
      fits ? at::native_layer_norm(c[0], sizes, c[1], c.optional(2), epsilon(c))
           : at::native_layer_norm(c[0], sizes, {}, {}, epsilon(c));
  if (!fits) result = c.has(2) ? result * c[1] + c[2] : result * c[1];
  return {result, mean, inverse_deviation};
}

Tensor rms_norm(const Call& c) {
  const at::IntArrayRef sizes = c[0].sizes().slice(c.axis(-1));
  if (c[1].sizes() == sizes) return at::rms_norm(c[0], sizes, c[1], epsilon(c));
  return at::rms_norm(c[0], sizes, {}, epsilon(c)) * c[1];
}

Tensor lp_normalization(const Call& c) {
  const Tensor norm = at::linalg_vector_norm(c[0], c.integer("p", 2), c.axis(-1), /*keepdim=*/true);
  return c[0] / norm.masked_fill(norm == 0, 1);
}

Tensor mean_variance_normalization(const Call& c) {
  const Integers axes = c.integers("axes", {0, 2, 3});
  const Tensor centred = c[0] - c[0].mean(axes, /*keepdim=*/true);
  return centred / (centred.square().mean(axes, /*keepdim=*/true).sqrt() + 1e-9);
}

Tensor local_response_normalization(const Call& c) {
  const std::int64_t size = c.integer("size");
  const Tensor squares = at::constant_pad_nd(c[0].square().movedim(1, -1), {(size - 1) / 2, size / 2});
  const Tensor means = squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1);
  return c[0] / (means * c.real("alpha", 1e-4) + c.real("bias", 1)).pow(c.real("beta", 0.75));
}

}  // namespace

Handlers normalization_handlers() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      // With one group for each channel, samples stay apart. `instance_norm` would fold them into the
      // channels.
      {"InstanceNormalization",
       [](const Call& c) { return at::group_norm(c[0], c[0].size(1), c[1], c[2], epsilon(c)); }},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_norm},
  };
}

}  // namespace baton::onnx_frontend
