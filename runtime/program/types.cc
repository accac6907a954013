#include "runtime/program/types.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace baton {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::int64_t bytes;
  bool floating;
};

// In the order of DType.
constexpr std::array<DTypeFacts, 12> kDTypes = {{{"f32", 4, true},
                                                 {"f64", 8, true},
                                                 {"f16", 2, true},
                                                 {"bf16", 2, true},
                                                 {"i64", 8, false},
                                                 {"i32", 4, false},
                                                 {"i16", 2, false},
                                                 {"i8", 1, false},
                                                 {"u8", 1, false},
                                                 {"bool", 1, false},
                                                 {"c64", 8, true},
                                                 {"c128", 16, true}}};

const DTypeFacts& facts_of(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

std::int64_t bytes_of(DType dtype) { return facts_of(dtype).bytes; }

bool is_floating(DType dtype) { return facts_of(dtype).floating; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t index = 0; index < kDTypes.size(); ++index) {
    if (kDTypes[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

TensorType TensorType::fixed(DType dtype, const std::vector<std::int64_t>& sizes) {
  TensorType type{.dtype = dtype};
  for (const std::int64_t size : sizes) type.shape.push_back({.fixed = size});
  return type;
}

std::vector<std::int64_t> TensorType::sizes(const Extent& extent) const {
  std::vector<std::int64_t> result;
  result.reserve(shape.size());
  for (const Size size : shape) result.push_back(size.at(extent));
  return result;
}

std::int64_t TensorType::elements(const Extent& extent) const {
  std::int64_t count = 1;
  for (const Size size : shape) count *= size.at(extent);
  return count;
}

bool TensorType::is_fixed() const { return std::ranges::all_of(shape, &Size::is_fixed); }

bool TensorType::has_samples() const { return std::ranges::any_of(shape, &Size::has_samples); }

bool TensorType::has_variables() const {
  return std::ranges::any_of(shape, [](Size size) { return !size.variables().empty(); });
}

std::string to_string(const TensorType& type) {
  std::vector<std::string> sizes;
  sizes.reserve(type.shape.size());
  for (const Size size : type.shape) sizes.push_back(to_string(size));
  return fmt::format("{}[{}]", name_of(type.dtype), fmt::join(sizes, ","));
}

}  // namespace baton
