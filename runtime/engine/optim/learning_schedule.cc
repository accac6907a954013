#include "runtime/engine/optim/learning_schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace baton {

std::optional<LearningSchedule::Decay> decay_named(std::string_view name) {
  constexpr std::array kNames = {"constant", "linear", "cosine", "step"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<LearningSchedule::Decay>(found - kNames.begin());
}

double LearningSchedule::share_at(std::int64_t step) const {
  if (step <= warmup_steps) return static_cast<double>(step) / static_cast<double>(warmup_steps);
  const std::int64_t done = step - 1 - warmup_steps;
  const std::int64_t drops = done / decay_every;
  const double progress = static_cast<double>(done) / static_cast<double>(steps - warmup_steps);
  switch (decay) {
    case Decay::linear:
      return 1 - progress;
    case Decay::cosine:
      return (1 + std::cos(std::numbers::pi * progress)) / 2;
    case Decay::step:
      return std::pow(decay_factor, drops);
    case Decay::constant:
      break;
  }
  return 1;
}

}  // namespace baton
