#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace baton {

/// How the learning rate changes over a run.
struct LearningSchedule {
  enum class Decay : std::uint8_t { constant, linear, cosine, step };

  Decay decay = Decay::constant;
  std::int64_t warmup_steps = 0;
  /// Of the whole run. Linear and cosine decay would reach zero one step later.
  std::int64_t steps = 1;
  /// For Decay::step.
  std::int64_t decay_every = 1;
  double decay_factor = 1;

  /// The share of the peak rate in `step`, which counts from 1.
  double share_at(std::int64_t step) const;
};

std::optional<LearningSchedule::Decay> decay_named(std::string_view name);

}  // namespace baton
