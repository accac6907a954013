// Convolution, pooling and their inverses.

#include "compiler/frontend/onnx/operators/handlers.h"
#include "compiler/frontend/onnx/operators/window.h"

namespace baton::onnx_frontend {
namespace {

Integers spatial_sizes(const Tensor& x) {
  TORCH_CHECK(x.dim() > 2, "expected a batch axis, a channel axis and spatial axes, but got the shape ",
              x.sizes());
  return x.sizes().slice(2).vec();
}

Integers spatial_axes(const Tensor& x) {
  Integers axes = spatial_sizes(x);
  std::iota(axes.begin(), axes.end(), 2);
  return axes;
}

Window pooling_window(const Call& c) { return {c, spatial_sizes(c[0]), c.integers("kernel_shape")}; }

Tensor convolve(const Call& c) {
  const Window w(c, spatial_sizes(c[0]), spatial_sizes(c[1]));
  const Integers none(w.rank());
  const bool even = w.before == w.after;
  return at::convolution(even ? c[0] : w.padded(c[0], 0), c[1], c.optional(2), w.strides,
                         even ? w.before : none, w.dilations, /*transposed=*/false, none,
                         c.integer("group", 1));
}

Tensor convolve_transposed(const Call& c) {
  const Integers extent = spatial_sizes(c[0]);
  Window w(c, extent, spatial_sizes(c[1]));
  const Integers none(w.rank());
  const Integers extra = c.integers("output_padding", none);
  const std::string mode = c.text("auto_pad", "NOTSET");
  const Integers asked = c.integers("output_shape");
  for (std::size_t i = 0; i < w.rank() && (!asked.empty() || mode.starts_with("SAME")); ++i) {
    const std::int64_t size =
        asked.empty() ? extent[i] * w.strides[i] : asked.at(asked.size() - w.rank() + i);
    const std::int64_t total = (w.strides[i] * (extent[i] - 1)) + extra.at(i) + w.span(i) - size;
    w.before[i] = std::max<std::int64_t>(mode == "SAME_UPPER" ? total / 2 : total - (total / 2), 0);
    w.after[i] = total - w.before[i];
  }
  const std::int64_t groups = c.integer("group", 1);
  if (w.before == w.after) {
    return at::convolution(c[0], c[1], c.optional(2), w.strides, w.before, w.dilations, true, extra, groups);
  }
  for (std::size_t i = 0; i < w.rank(); ++i) {
    w.before[i] = -w.before[i];
    w.after[i] = extra.at(i) - w.after[i];
  }
  const Tensor result =
      w.padded(at::convolution(c[0], c[1], {}, w.strides, none, w.dilations, true, none, groups), 0);
  return c.has(2) ? (result.movedim(1, -1) + c[2]).movedim(-1, 1) : result;
}

/// The number of each element of `x`, with the spatial axes in either order.
Tensor element_numbers(const Tensor& x, bool column_major) {
  const Tensor numbers = at::arange(x.numel(), at::kLong);
  if (!column_major) return numbers.view(x.sizes());
  Integers sizes = x.sizes().vec();
  std::reverse(sizes.begin() + 2, sizes.end());
  Integers order = {0, 1};
  for (std::int64_t axis = x.dim() - 1; axis >= 2; --axis) order.push_back(axis);
  return numbers.view(sizes).permute(order);
}

Values max_pool(const Call& c) {
  const Window w = pooling_window(c);
  if (w.suits_native_pooling() && !c.wants(1) && c[0].is_floating_point()) {
    constexpr std::array pools = {at::max_pool1d, at::max_pool2d, at::max_pool3d};
    return {pools.at(w.rank() - 1)(c[0], w.kernel, w.strides, w.before, w.dilations, w.round_up)};
  }
  const Tensor x = c[0].is_floating_point() ? c[0] : c[0].to(at::kFloat);
  const auto [largest, choice] = w.unfolded(w.padded(x, -INFINITY), -INFINITY).max(-1);
  if (!c.wants(1)) return {largest.to(c[0].scalar_type())};
  const Tensor numbers = w.unfolded(w.padded(element_numbers(x, c.flag("storage_order")), 0), 0);
  return {largest.to(c[0].scalar_type()), numbers.gather(-1, choice.unsqueeze(-1)).squeeze(-1)};
}

Tensor average_pool(const Call& c) {
  const Window w = pooling_window(c);
  const bool padding_counts = c.flag("count_include_pad");
  if (w.suits_native_pooling() && !w.is_dilated()) {
    if (w.rank() == 1) return at::avg_pool1d(c[0], w.kernel, w.strides, w.before, w.round_up, padding_counts);
    if (w.rank() == 2) return at::avg_pool2d(c[0], w.kernel, w.strides, w.before, w.round_up, padding_counts);
    return at::avg_pool3d(c[0], w.kernel, w.strides, w.before, w.round_up, padding_counts);
  }
  const Tensor ones = at::ones(spatial_sizes(c[0]), c[0].scalar_type()).unsqueeze(0).unsqueeze(0);
  return w.unfolded(w.padded(c[0], 0), 0).sum(-1) /
         w.unfolded(w.padded(ones, padding_counts ? 1 : 0), 0).sum(-1);
}

Tensor lp_pool(const Call& c) {
  const Window w = pooling_window(c);
  return at::linalg_vector_norm(w.unfolded(w.padded(c[0], 0), 0), c.integer("p", 2), -1);
}

Tensor max_unpool(const Call& c) {
  const Window w = pooling_window(c);
  Integers sizes = c[0].sizes().vec();
  for (std::size_t i = 0; i < w.rank(); ++i) {
    sizes[2 + i] = ((sizes[2 + i] - 1) * w.strides[i]) + w.kernel[i] - w.before[i] - w.after[i];
  }
  const Tensor zeros = at::zeros(sizes, c[0].scalar_type());
  Tensor result = zeros.flatten().scatter(0, c[1].flatten(), c[0].flatten()).view(sizes);
  if (!c.has(2)) return result;
  Integers growth = c.integers_in(2);
  for (std::size_t i = 0; i < growth.size(); ++i) growth[i] -= sizes.at(i);
  return pad_last_axes(result, Integers(growth.size()), growth, 0);
}

Tensor columns_to_image(const Call& c) {
  const Integers extent = c.integers_in(1);
  const Window w(c, extent, c.integers_in(2));
  if (w.rank() == 2 && w.before == w.after)
    return at::col2im(c[0], extent, w.kernel, w.dilations, w.before, w.strides);
  // The padding is added into one spare pixel.
  const std::int64_t pixels = c10::multiply_integers(extent);
  const Tensor numbers = at::arange(pixels, at::kLong).view(extent).unsqueeze(0).unsqueeze(0);
  const Tensor targets = w.unfolded(w.padded(numbers, pixels), pixels).movedim(-1, 0).flatten();
  const Tensor columns = c[0].unflatten(1, {-1, c10::multiply_integers(w.kernel)}).flatten(2);
  const Tensor zeros = at::zeros({columns.size(0), columns.size(1), pixels + 1}, columns.scalar_type());
  return zeros.index_add(2, targets, columns).slice(2, 0, pixels).unflatten(2, extent);
}

Tensor global_lp_pool(const Call& c) {
  return at::linalg_vector_norm(c[0], c.integer("p", 2), spatial_axes(c[0]), /*keepdim=*/true);
}

}  // namespace

Handlers convolution_handlers() {
  return {
      {"AveragePool", average_pool},
      {"Col2Im", columns_to_image},
      {"Conv", convolve},
      {"ConvTranspose", convolve_transposed},
      {"GlobalAveragePool", [](const Call& c) { return c[0].mean(spatial_axes(c[0]), /*keepdim=*/true); }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", [](const Call& c) { return c[0].amax(spatial_axes(c[0]), /*keepdim=*/true); }},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace baton::onnx_frontend
