// Operators that reshape, join, split and pad.

#include <ATen/ExpandUtils.h>

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

/// `detach` is not ONNX's: the reader adds it where the exporter's notes say so.
Values identity(const Call& c) {
  if (c.flag("detach")) return {c[0].detach()};
  return c.operands;
}

Tensor reshape(const Call& c) {
  Integers sizes = c.integers_in(1);
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] == 0 && !c.flag("allowzero")) sizes[i] = c[0].size(i);
  }
  return c[0].reshape(sizes);
}

Tensor flatten(const Call& c) {
  const std::int64_t axis = c.integer("axis", 1) == c[0].dim() ? c[0].dim() : c.axis(1);
  const at::IntArrayRef sizes = c[0].sizes();
  return c[0].reshape(
      {c10::multiply_integers(sizes.slice(0, axis)), c10::multiply_integers(sizes.slice(axis))});
}

Tensor squeeze(const Call& c) {
  const Integers axes = c.setting("axes", 1);
  if (axes.empty()) return c[0].squeeze();
  return axes.size() == 1 ? c[0].squeeze(axes[0]) : c[0].squeeze(axes);
}

Tensor unsqueeze(const Call& c) {
  Integers axes = c.setting("axes", 1);
  for (std::int64_t& axis : axes) axis = c10::maybe_wrap_dim(axis, c[0].dim() + std::ssize(axes));
  std::ranges::sort(axes);
  Tensor result = c[0];
  for (const std::int64_t axis : axes) result = result.unsqueeze(axis);
  return result;
}

Integers all_axes(const Tensor& x) {
  Integers axes(x.dim());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Tensor transpose(const Call& c) {
  Integers reversed = all_axes(c[0]);
  std::ranges::reverse(reversed);
  const Integers order = c.integers("perm", reversed);
  return c[0].dim() == 2 && order == reversed ? c[0].t() : c[0].permute(order);
}

Values split(const Call& c) {
  const std::int64_t axis = c.axis(0);
  Integers sizes = c.setting("split", 1);
  if (sizes.empty()) {
    const std::int64_t length = c[0].size(axis);
    const std::int64_t parts = std::ssize(c.wanted);
    for (std::int64_t left = length; std::ssize(sizes) < parts; left -= sizes.back()) {
      sizes.push_back(std::min(left, (length + parts - 1) / parts));
    }
  }
  const Tensors parts = c[0].split_with_sizes(sizes, axis);
  return {parts.begin(), parts.end()};
}

/// For each position of a padded axis, the position that it copies.
Tensor padding_sources(const std::string& mode, std::int64_t length, std::int64_t before,
                       std::int64_t after) {
  TORCH_CHECK(length > 0, "Pad cannot extend an empty axis");
  const Tensor positions = at::arange(-before, length + after, at::kLong);
  if (mode == "edge" || length == 1) return positions.clamp(0, length - 1);
  if (mode == "wrap") return positions.remainder(length);
  TORCH_CHECK(mode == "reflect", "Pad has no mode ", mode);
  return length - 1 - (positions.remainder(2 * (length - 1)) - (length - 1)).abs();
}

/// Negative amounts crop.
Tensor pad_with(const Tensor& x, const Integers& axes, const Integers& amounts, const at::Scalar& value) {
  Integers last_axis_first(2 * x.dim());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t from_end = x.dim() - 1 - c10::maybe_wrap_dim(axes[i], x.dim());
    last_axis_first.at(2 * from_end) = amounts.at(i);
    last_axis_first.at((2 * from_end) + 1) = amounts.at(axes.size() + i);
  }
  while (!last_axis_first.empty() && last_axis_first.end()[-1] == 0 && last_axis_first.end()[-2] == 0) {
    last_axis_first.resize(last_axis_first.size() - 2);
  }
  return last_axis_first.empty() ? x : at::constant_pad_nd(x, last_axis_first, value);
}

Tensor pad(const Call& c) {
  const Integers axes = c.has(3) ? c.integers_in(3) : all_axes(c[0]);
  const Integers amounts = c.integers_in(1);
  TORCH_CHECK(amounts.size() == 2 * axes.size(), "Pad needs two amounts for each axis");
  const std::string mode = c.text("mode", "constant");
  if (mode == "constant") return pad_with(c[0], axes, amounts, c.has(2) ? c[2].item() : at::Scalar(0));
  Tensor result = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t before = amounts[i];
    const std::int64_t after = amounts[axes.size() + i];
    if (before == 0 && after == 0) continue;
    result = result.index_select(axes[i], padding_sources(mode, result.size(axes[i]), before, after));
  }
  return result;
}

Tensor center_crop_pad(const Call& c) {
  const Integers axes = c.integers("axes", all_axes(c[0]));
  const Integers sizes = c.integers_in(1);
  Integers amounts(2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes.at(i) - c[0].size(axes[i]);
    amounts[i] = growth / 2;
    amounts[axes.size() + i] = growth - amounts[i];
  }
  return pad_with(c[0], axes, amounts, 0);
}

Tensor depth_to_space(const Call& c) {
  const std::int64_t block = c.integer("blocksize");
  if (c.text("mode", "DCR") == "CRD") return at::pixel_shuffle(c[0], block);
  return c[0].unflatten(1, {block, block, -1}).permute({0, 3, 4, 1, 5, 2}).flatten(4).flatten(2, 3);
}

Tensor space_to_depth(const Call& c) {
  const std::int64_t block = c.integer("blocksize");
  return c[0].unflatten(3, {-1, block}).unflatten(2, {-1, block}).permute({0, 3, 5, 1, 2, 4}).flatten(1, 3);
}

Tensor triangle(const Call& c) {
  return c.flag("upper", true) ? c[0].triu(c.integer_in(1, 0)) : c[0].tril(c.integer_in(1, 0));
}

}  // namespace

Handlers shape_handlers() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", [](const Call& c) { return at::cat(c.tensors(), c.integer("axis")); }},
      {"DepthToSpace", depth_to_space},
      {"Expand", [](const Call& c) { return c[0].expand(at::infer_size(c[0].sizes(), c.integers_in(1))); }},
      {"Flatten", flatten},
      {"Identity", identity},
      {"Pad", pad},
      {"Reshape", reshape},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", [](const Call& c) { return c[0].repeat(c.integers_in(1)); }},
      {"Transpose", transpose},
      {"Trilu", triangle},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace baton::onnx_frontend
