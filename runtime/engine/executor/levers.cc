#include "runtime/engine/executor/levers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// In the order of Lever.
constexpr std::array<std::string_view, 12> kNames = {
    "matmul",  "convolution", "attention",    "normalization", "pooling", "pointwise",
    "joining", "packing",     "accumulation", "batching",      "codegen", "cudnn"};

std::string_view disabled_by_environment() {
  const char* list = std::getenv("BATON_DISABLE");
  return list != nullptr ? list : "";
}

}  // namespace

Levers::Levers(c10::DeviceType device, std::string_view disabled) {
  if (device != c10::kCPU) {
    off_.set();
    for (const Lever lever : {Lever::accumulation, Lever::codegen, Lever::cudnn})
      off_.reset(static_cast<std::size_t>(lever));
  }
  for (const auto word : std::views::split(disabled, ',')) {
    const std::string_view name(word.begin(), word.end());
    if (const auto* found = std::ranges::find(kNames, name); found != kNames.end()) {
      off_.set(found - kNames.begin());
    } else if (name == "all") {
      off_.set();
    } else if (!name.empty()) {
      throw UserError(fmt::format("BATON_DISABLE names `{}`, which is no optimization", name),
                      fmt::format("list some of these between commas: all, {}", fmt::join(kNames, ", ")));
    }
  }
}

Levers::Levers(c10::DeviceType device) : Levers(device, disabled_by_environment()) {}

}  // namespace baton
