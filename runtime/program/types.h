#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

enum class DType : std::uint8_t { f32, f64, f16, bf16, i64, i32, i16, i8, u8, boolean, c64, c128 };

std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
std::int64_t bytes_of(DType dtype);
/// Real or complex: the types that can carry a gradient.
bool is_floating(DType dtype);
inline bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// An integer that is linear in the number of rows at hand, which is written `n`.
struct Size {
  std::int64_t per_row = 0;
  std::int64_t fixed = 0;

  std::int64_t at(std::int64_t rows) const { return (per_row * rows) + fixed; }
  bool operator==(const Size&) const = default;
};

/// Such as `12`, `n` or `16n-1`.
std::string to_string(Size size);

struct TensorType {
  DType dtype = DType::f32;
  std::vector<Size> shape;

  static TensorType fixed(DType dtype, const std::vector<std::int64_t>& sizes);
  TensorType as(DType other) const { return {other, shape}; }
  std::vector<std::int64_t> sizes(std::int64_t rows) const;
  std::int64_t elements(std::int64_t rows) const;
  std::int64_t bytes(std::int64_t rows) const { return elements(rows) * bytes_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// Such as `f32[n,12]`.
std::string to_string(const TensorType& type);

/// Where a tensor keeps its rows: axis `axis` is a flattened [outer, n, inner].
struct RowAxis {
  std::int64_t axis = 0;
  std::int64_t outer = 1;
  std::int64_t inner = 1;

  bool operator==(const RowAxis&) const = default;
};

}  // namespace baton
