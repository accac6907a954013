#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/size.h"

namespace baton {

enum class DType : std::uint8_t { f32, f64, f16, bf16, i64, i32, i16, i8, u8, boolean, c64, c128 };

std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
std::int64_t bytes_of(DType dtype);
/// Real or complex: the types that can carry a gradient.
bool is_floating(DType dtype);
inline bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

struct TensorType {
  DType dtype = DType::f32;
  std::vector<Size> shape;

  static TensorType fixed(DType dtype, const std::vector<std::int64_t>& sizes);
  TensorType as(DType other) const { return {other, shape}; }
  std::vector<std::int64_t> sizes(const Extent& extent) const;
  std::int64_t elements(const Extent& extent) const;
  std::int64_t bytes(const Extent& extent) const { return elements(extent) * bytes_of(dtype); }
  bool is_fixed() const;
  bool has_samples() const;
  /// Whether a size depends on a length or a count.
  bool has_variables() const;
  bool operator==(const TensorType&) const = default;
};

/// Such as `f32[n,12]`.
std::string to_string(const TensorType& type);

/// Where a tensor keeps its samples: axis `axis` is a flattened [outer, n, inner].
struct SampleAxis {
  std::int64_t axis = 0;
  Size outer = kOne;
  Size inner = kOne;

  Size size() const { return outer * kSampleCount * inner; }
  bool operator==(const SampleAxis&) const = default;
};

}  // namespace baton
