#include "runtime/engine/executor/optimizations.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// In the order of Optimization.
constexpr std::array<std::string_view, 12> kNames = {
    "matmul",  "convolution", "attention",    "normalization", "pooling", "pointwise",
    "joining", "packing",     "accumulation", "batching",      "codegen", "cudnn"};

std::string_view disabled_by_environment() {
  const char* list = std::getenv("BATON_DISABLE");
  return list != nullptr ? list : "";
}

}  // namespace

Optimizations::Optimizations(c10::DeviceType device, std::string_view disabled) {
  if (device != c10::kCPU) {
    off_.set();
    for (const Optimization optimization :
         {Optimization::accumulation, Optimization::codegen, Optimization::cudnn})
      off_.reset(static_cast<std::size_t>(optimization));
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

Optimizations::Optimizations(c10::DeviceType device) : Optimizations(device, disabled_by_environment()) {}

}  // namespace baton
