#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/program/split.h"

namespace baton {

enum class QuantizedFormat : std::uint8_t { none, nf4, fp4, mxfp4, fp8, int8 };

std::string_view name_of(QuantizedFormat format);
/// `none` for an unknown name.
QuantizedFormat format_named(std::string_view name);
/// What each code stands for, before it is scaled.
std::span<const float> values_of(QuantizedFormat format);

/// How a rank holds a frozen weight: its rows are cut into groups, each of them codes and then one scale. A
/// byte of 4-bit codes has the earlier one in its upper half. The scale is a float32, of which MXFP4 keeps
/// the exponent's byte.
struct Quantization {
  static constexpr std::int64_t kLargestGroup = 128;
  /// The weights that share a scale where Baton itself rounds them to NF4.
  static constexpr std::int64_t kNf4Block = 64;

  QuantizedFormat format = QuantizedFormat::none;
  /// It divides `kLargestGroup`, the format's blocks and every tensor-parallel part of a row. So a group
  /// carries the scale of its block wherever it goes.
  std::int64_t group = 1;
  /// The groups run along the weight's last axis but one, and its matrices are held transposed.
  bool transposed = false;
  /// What a code times its scale is rounded to.
  DType decoded = DType::f32;

  explicit operator bool() const { return format != QuantizedFormat::none; }
  bool has_4_bits() const { return format < QuantizedFormat::fp8; }
  std::int64_t code_bytes() const { return has_4_bits() ? (group + 1) / 2 : group; }
  std::int64_t group_bytes() const { return code_bytes() + (format == QuantizedFormat::mxfp4 ? 1 : 4); }

  /// `u8[..., rows, groups, group_bytes]`.
  TensorType packed(TensorType type) const;
  /// Of the packed form of a weight with `axes` axes.
  Split packed(Split split, std::int64_t axes) const;

  bool operator==(const Quantization&) const = default;
};

}  // namespace baton
