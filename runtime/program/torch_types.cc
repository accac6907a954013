#include "runtime/program/torch_types.h"

#include <algorithm>
#include <array>

namespace baton {
namespace {

// In the order of DType.
constexpr std::array kTorchTypes = {c10::kFloat, c10::kDouble, c10::kHalf,         c10::kBFloat16,
                                    c10::kLong,  c10::kInt,    c10::kShort,        c10::kChar,
                                    c10::kByte,  c10::kBool,   c10::kComplexFloat, c10::kComplexDouble};

}  // namespace

c10::ScalarType to_torch(DType dtype) { return kTorchTypes.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> from_torch(c10::ScalarType type) {
  const auto* found = std::ranges::find(kTorchTypes, type);
  if (found == kTorchTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kTorchTypes.begin());
}

}  // namespace baton
