#include "runtime/program/quantization.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace baton {
namespace {

// In the order of their enumeration.
constexpr auto kNames = std::to_array<std::string_view>({"none", "nf4", "fp4", "mxfp4", "fp8", "int8"});

constexpr std::array<float, 16> kNf4 = {
    -1.0F,
    -0.6961928009986877F,
    -0.5250730514526367F,
    -0.39491748809814453F,
    -0.28444138169288635F,
    -0.18477343022823334F,
    -0.09105003625154495F,
    0.0F,
    0.07958029955625534F,
    0.16093020141124725F,
    0.24611230194568634F,
    0.33791524171829224F,
    0.44070982933044434F,
    0.5626170039176941F,
    0.7229568362236023F,
    1.0F,
};

/// A code's highest bit is its sign.
template <std::size_t Count>
std::array<float, Count> signed_values(const auto& magnitude) {
  std::array<float, Count> values{};
  for (std::size_t code = 0; code < Count / 2; ++code) {
    values[code] = magnitude(static_cast<int>(code));
    values[code + (Count / 2)] = -values[code];
  }
  return values;
}

/// An exponent above `bits` bits of mantissa. The lowest exponent is subnormal.
float small_float(int code, int bits, int bias) {
  const int exponent = code >> bits;
  const int mantissa = (code & ((1 << bits) - 1)) + (exponent > 0 ? 1 << bits : 0);
  return std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - bits);
}

}  // namespace

std::string_view name_of(QuantizedFormat format) { return kNames.at(static_cast<std::size_t>(format)); }

QuantizedFormat format_named(std::string_view name) {
  return static_cast<QuantizedFormat>((std::ranges::find(kNames, name) - kNames.begin()) %
                                      std::ssize(kNames));
}

std::span<const float> values_of(QuantizedFormat format) {
  static const auto kFp4 = signed_values<16>(
      [](int code) { return std::to_array<float>({0, 0.0625, 8, 12, 4, 6, 2, 3}).at(code) / 12; });
  static const auto kMxfp4 = signed_values<16>([](int code) { return small_float(code, 1, 1); });
  static const auto kFp8 =
      signed_values<256>([](int code) { return code == 0x7F ? NAN : small_float(code, 3, 7); });
  static const auto kInt8 = [] {
    std::array<float, 256> values{};
    for (int number = -128; number < 128; ++number)
      values.at(static_cast<std::uint8_t>(number)) = static_cast<float>(number);
    return values;
  }();
  return std::to_array<std::span<const float>>({{}, kNf4, kFp4, kMxfp4, kFp8, kInt8})
      .at(static_cast<std::size_t>(format));
}

TensorType Quantization::packed(TensorType type) const {
  if (transposed) std::iter_swap(type.shape.end() - 2, type.shape.end() - 1);
  type.shape.back().fixed /= group;
  type.shape.push_back({.fixed = group_bytes()});
  return type.as(DType::u8);
}

Split Quantization::packed(Split split, std::int64_t axes) const {
  if (transposed && split.axis >= axes - 2) split.axis = (2 * axes) - 3 - split.axis;
  for (std::int64_t& segment : split.segments) segment /= split.axis + 1 == axes ? group : 1;
  return split;
}

}  // namespace baton
