#include "runtime/engine/optim/options.h"

#include <algorithm>
#include <array>

namespace baton {

std::optional<OptimizerKind> optimizer_named(std::string_view name) {
  constexpr std::array kNames = {"sgd", "adam", "adamw", "muon", "adafactor"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<OptimizerKind>(found - kNames.begin());
}

}  // namespace baton
