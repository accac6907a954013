// Resizing images, and sampling them on a grid.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

/// How Resize changes one axis.
struct Stretch {
  std::int64_t axis;
  std::int64_t from;
  std::int64_t to;
  double scale;
  /// The region of interest, as fractions of the axis.
  double first = 0;
  double last = 1;
};

std::string coordinate_mode(const Call& c) { return c.text("coordinate_transformation_mode", "half_pixel"); }

void keep_aspect_ratio(const std::string& policy, std::vector<Stretch>& stretches) {
  if (policy == "stretch" || stretches.empty()) return;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& s : stretches) {
    s.scale = policy == "not_larger" ? least.scale : most.scale;
    s.to = std::llround(s.scale * s.from);
  }
}

/// Only the axes that change.
std::vector<Stretch> stretches_of(const Call& c) {
  const Integers axes = c.integers("axes");
  const Integers sizes = c.integers_in(3);
  const Reals scales = c.reals_in(2);
  const Reals region = coordinate_mode(c) == "tf_crop_and_resize" ? c.reals_in(1) : Reals();
  const std::int64_t count = axes.empty() ? c[0].dim() : std::ssize(axes);
  std::vector<Stretch> stretches;
  for (std::int64_t i = 0; i < count; ++i) {
    Stretch s{.axis = axes.empty() ? i : c10::maybe_wrap_dim(axes[i], c[0].dim())};
    s.from = c[0].size(s.axis);
    s.scale = sizes.empty() ? scales.at(i) : static_cast<double>(sizes.at(i)) / s.from;
    TORCH_CHECK(s.scale > 0 && s.scale * s.from < 1 << 24, "Resize cannot scale an axis by ", s.scale);
    s.to = sizes.empty() ? static_cast<std::int64_t>(s.scale * s.from) : sizes[i];
    if (!region.empty()) std::tie(s.first, s.last) = std::pair(region.at(i), region.at(count + i));
    stretches.push_back(s);
  }
  if (!sizes.empty()) keep_aspect_ratio(c.text("keep_aspect_ratio_policy", "stretch"), stretches);
  std::erase_if(stretches, [](const Stretch& s) { return s.scale == 1 && s.first == 0 && s.last == 1; });
  return stretches;
}

/// Where in the input the output's element `i` lies.
double source_of(const std::string& mode, const Stretch& s, double i) {
  const double length = s.scale * s.from;
  const double centred = ((i + 0.5) / s.scale) - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "half_pixel_symmetric") return centred + (s.from * (1 - (s.to / length)) / 2);
  if (mode == "pytorch_half_pixel") return s.to > 1 ? centred : 0;
  if (mode == "asymmetric") return i / s.scale;
  if (mode == "align_corners") return s.to > 1 ? i * (s.from - 1) / (length - 1) : 0;
  TORCH_CHECK(mode == "tf_crop_and_resize", "Resize has no coordinate mode ", mode);
  return (s.from - 1) * (s.first + ((s.last - s.first) * (s.to > 1 ? i / (length - 1) : 0.5)));
}

double nearest_to(const std::string& mode, double x) {
  if (mode == "floor") return std::floor(x);
  if (mode == "ceil") return std::ceil(x);
  return mode == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5);
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return (((a + 2) * distance - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/// [from, to]: the share of each input element in each output element.
Tensor interpolation_matrix(const Call& c, const Stretch& s, const Reals& sources) {
  TORCH_CHECK(s.from * s.to < 1 << 28, "Resize is too large to interpolate in this mode");
  const bool cubic = c.text("mode", "") == "cubic";
  const double a = c.real("cubic_coeff_a", -0.75);
  const double width = c.flag("antialias") ? std::max(1 / s.scale, 1.0) : 1;
  const double reach = (cubic ? 2 : 1) * width;
  const bool only_inside = c.flag("exclude_outside");
  Reals shares(s.from * s.to);
  for (std::int64_t i = 0; i < s.to; ++i) {
    const double source = std::clamp(sources[i], -reach, s.from + reach);
    for (auto j = static_cast<std::int64_t>(std::ceil(source - reach)); j <= source + reach; ++j) {
      const std::int64_t inside = std::clamp<std::int64_t>(j, 0, s.from - 1);
      const double distance = std::abs(j - source) / width;
      if (inside != j && only_inside) continue;
      shares[(inside * s.to) + i] += cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
    }
    double total = 0;
    for (std::int64_t j = 0; j < s.from; ++j) total += shares[(j * s.to) + i];
    for (std::int64_t j = 0; j < s.from && total != 0; ++j) shares[(j * s.to) + i] /= total;
  }
  return table_of(shares, c[0].scalar_type()).view({s.from, s.to});
}

Tensor resize_axis(const Call& c, const Tensor& x, const Stretch& s) {
  const std::string mode = coordinate_mode(c);
  const std::string rounding = c.text("nearest_mode", "round_prefer_floor");
  Reals sources;
  Integers nearest;
  for (std::int64_t i = 0; i < s.to; ++i) {
    sources.push_back(source_of(mode, s, i));
    TORCH_CHECK(std::isfinite(sources.back()), "Resize has a region that is not finite");
    nearest.push_back(std::clamp<double>(nearest_to(rounding, sources.back()), 0, s.from - 1));
  }
  Tensor result = x.movedim(s.axis, -1);
  result = c.text("mode", "nearest") == "nearest" ? result.index_select(-1, table_of(nearest))
                                                  : result.matmul(interpolation_matrix(c, s, sources));
  if (mode == "tf_crop_and_resize") {
    const Tensor places = table_of(sources, at::kDouble);
    result = result.masked_fill((places < 0) | (places > s.from - 1), c.real("extrapolation_value", 0));
  }
  return result.movedim(-1, s.axis);
}

/// Undefined unless one of ATen's kernels for images computes the same.
Tensor resize_natively(const Call& c, const std::vector<Stretch>& stretches) {
  if (c[0].dim() != 4 || c.flag("antialias") || c.flag("exclude_outside")) return {};
  Integers size = c[0].sizes().slice(2).vec();
  for (const Stretch& s : stretches) {
    if (s.axis < 2 || s.to < 2 || std::abs((s.scale * s.from) - s.to) > 1e-6) return {};
    size[s.axis - 2] = s.to;
  }
  const std::string mode = c.text("mode", "nearest");
  const std::string coordinates = coordinate_mode(c);
  const bool corners = coordinates == "align_corners";
  if (mode == "nearest") {
    const bool same = coordinates == "asymmetric" && c.text("nearest_mode", "") == "floor";
    return same ? at::upsample_nearest2d(c[0], size) : Tensor();
  }
  if (!corners && !coordinates.ends_with("half_pixel")) return {};
  if (mode == "linear") return at::upsample_bilinear2d(c[0], size, corners);
  return c.real("cubic_coeff_a", -0.75) == -0.75 ? at::upsample_bicubic2d(c[0], size, corners) : Tensor();
}

Tensor resize(const Call& c) {
  const std::vector<Stretch> stretches = stretches_of(c);
  if (stretches.empty()) return c[0];
  if (Tensor result = resize_natively(c, stretches); result.defined()) return result;
  Tensor result = c[0];
  for (const Stretch& stretch : stretches) result = resize_axis(c, result, stretch);
  return result;
}

Tensor grid_sample(const Call& c) {
  static const std::map<std::string, std::int64_t> codes = {{"linear", 0}, {"bilinear", 0},  {"nearest", 1},
                                                            {"cubic", 2},  {"bicubic", 2},   {"zeros", 0},
                                                            {"border", 1}, {"reflection", 2}};
  return at::grid_sampler(c[0], c[1], codes.at(c.text("mode", "linear")),
                          codes.at(c.text("padding_mode", "zeros")), c.flag("align_corners"));
}

}  // namespace

Handlers resampling_handlers() {
  return {
      {"AffineGrid",
       [](const Call& c) {
         return at::affine_grid_generator(c[0], c.integers_in(1), c.flag("align_corners"));
       }},
      {"GridSample", grid_sample},
      {"Resize", resize},
  };
}

}  // namespace baton::onnx_frontend
