#include "runtime/io/data/transforms.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <cmath>
#include <random>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr std::int64_t kLongestSide = 1 << 14;

/// Cropping a padded image back to its size shifts it.
at::Tensor augmented(const at::Tensor& images, IndexSpan samples, const DataOptions& options,
                     std::uint64_t seed) {
  const std::int64_t pad = options.random_crop.value_or(0);
  const at::Tensor padded = at::constant_pad_nd(images, {pad, pad, pad, pad});
  const at::Tensor result = at::empty_like(images);
  for (std::int64_t place = 0; place < std::ssize(samples); ++place) {
    std::uint64_t bits = XXH3_64bits_withSeed(&samples[place], sizeof(std::int64_t), seed);
    const auto draw = [&](std::int64_t count) {
      return static_cast<std::int64_t>(std::exchange(bits, bits / count) % count);
    };
    const std::int64_t top = draw((2 * pad) + 1);
    const at::Tensor image =
        padded[place].narrow(-2, top, images.size(-2)).narrow(-1, draw((2 * pad) + 1), images.size(-1));
    result[place].copy_(options.random_flip && draw(2) == 1 ? image.flip(-1) : image);
  }
  return result;
}

struct Crop {
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
};

Crop draw_crop(double height, double width, double least_share, std::uint64_t seed) {
  constexpr int kTries = 10;
  constexpr double kWidest = 4.0 / 3;
  std::mt19937_64 bits(seed);
  const auto between = [&](double low, double high) {
    return low + ((high - low) * std::ldexp(bits() >> 11, -53));
  };
  const auto crop = [](auto... numbers) { return Crop{static_cast<std::int64_t>(numbers)...}; };
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = height * width * between(least_share, 1);
    const double ratio = std::pow(kWidest, between(-1, 1));
    const double tall = std::round(std::sqrt(area / ratio));
    const double wide = std::round(std::sqrt(area * ratio));
    if (tall < 1 || wide < 1 || tall > height || wide > width) continue;
    const double top = between(0, height - tall + 1);
    return crop(top, between(0, width - wide + 1), tall, wide);
  }
  const double tall = std::min(height, std::round(width * kWidest));
  const double wide = std::min(width, std::round(height * kWidest));
  return crop((height - tall) / 2, (width - wide) / 2, tall, wide);
}

}  // namespace

at::Tensor randomly_cropped(const at::Tensor& image, std::int64_t sample, const DataOptions& options,
                            std::uint64_t seed) {
  const Crop crop =
      draw_crop(static_cast<double>(image.size(-2)), static_cast<double>(image.size(-1)),
                options.random_resized_crop.value(), XXH3_64bits_withSeed(&sample, sizeof(sample), ~seed));
  const at::Tensor part =
      image.narrow(-2, crop.top, crop.height).narrow(-1, crop.left, crop.width).unsqueeze(0);
  return resized(part.is_floating_point() ? part.to(at::kFloat) : part,
                 options.resize.empty() ? std::vector{image.size(-2), image.size(-1)} : options.resize)[0];
}

at::Tensor resized(const at::Tensor& images, const std::vector<std::int64_t>& sides) {
  if (sides.empty() || (images.size(-2) == sides.front() && images.size(-1) == sides.back())) return images;
  if (images.dim() == 3) return resized(images.unsqueeze(1), sides).squeeze(1);
  if (std::ranges::min(sides) < 1 || std::ranges::max(sides) > kLongestSide) {
    throw UserError("--resize is out of range", fmt::format("pass sides from 1 to {}", kLongestSide));
  }
  return at::_upsample_bilinear2d_aa(images, {sides.front(), sides.back()}, /*align_corners=*/false);
}

TensorType transformed_type(const std::string& name, TensorType type, const DataOptions& options) {
  const std::size_t axes = type.shape.size();
  const bool needs_sides = options.moves_pixels();
  if ((needs_sides && axes != 3 && axes != 4) || (type.dtype != DType::u8 && !is_floating(type.dtype))) {
    throw UserError(fmt::format("'{}' is {}, so it holds no images to resize, crop, flip or normalize", name,
                                to_string(type)),
                    "store images as bytes or floats of the shape [samples, channels, height, width]");
  }
  if (options.resize.size() > 2)
    throw UserError("--resize has more than two numbers", "pass SIDE or HEIGHT,WIDTH");
  if (options.random_crop.value_or(0) < 0 || options.random_crop > kLongestSide) {
    throw UserError("--random-crop is out of range", "pass the pixels of padding, such as 4");
  }
  if (const double share = options.random_resized_crop.value_or(1); share <= 0 || share > 1)
    throw UserError("--random-resized-crop is out of range",
                    "pass the least share of the area to keep, such as 0.08");
  const std::vector<double>& numbers = options.normalize;
  const std::int64_t channels = axes == 4 ? type.shape[1].fixed : 1;
  const auto is_positive = [](double deviation) { return deviation > 0; };
  if ((!numbers.empty() && numbers.size() != 2 && std::ssize(numbers) != 2 * channels) ||
      !std::ranges::all_of(std::span(numbers).subspan(numbers.size() / 2), is_positive)) {
    throw UserError(fmt::format("--normalize does not fit '{}', which is {}", name, to_string(type)),
                    "pass MEAN,STD, or each channel's mean and then each one's deviation, which is above 0");
  }
  type.dtype = DType::f32;
  if (options.resize.empty()) return type;
  type.shape[axes - 2].fixed = options.resize.front();
  type.shape[axes - 1].fixed = options.resize.back();
  return type;
}

at::Tensor transformed(const at::Tensor& images, IndexSpan samples, const DataOptions& options,
                       std::optional<std::uint64_t> seed) {
  const bool bytes = images.scalar_type() == at::kByte;
  at::Tensor result = resized(bytes ? images : images.to(at::kFloat), options.resize);
  if (seed && (options.random_crop || options.random_flip))
    result = augmented(result, samples, options, *seed);
  if (bytes) result = result.to(at::kFloat).div_(255);
  if (!options.normalize.empty()) {
    at::Tensor numbers = at::tensor(options.normalize, at::kDouble).to(at::kFloat).view({2, -1});
    if (result.dim() == 4) numbers = numbers.view({2, -1, 1, 1});
    result.sub_(numbers[0]).div_(numbers[1]);
  }
  return result.contiguous();
}

}  // namespace baton
