#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace baton {

/// Which samples each step trains on. It depends on these settings alone, so all ranks agree on any machine.
class SampleOrder {
 public:
  struct Settings {
    std::int64_t samples = 0;
    std::int64_t batch_size = 0;
    bool drop_last = false;
    bool shuffle = true;
    std::uint64_t seed = 0;
    /// The data has so many samples more, for validation: a seeded choice, or without `shuffle` the last.
    std::int64_t held_out = 0;

    std::int64_t steps_per_epoch() const { return (samples + (drop_last ? 0 : batch_size - 1)) / batch_size; }
  };

  /// An epoch must have at least one step.
  explicit SampleOrder(const Settings& settings) : settings_(settings) {}

  /// Steps and epochs count from 1.
  std::int64_t epoch_of(std::int64_t step) const { return ((step - 1) / settings_.steps_per_epoch()) + 1; }
  std::int64_t count_of(std::int64_t step) const {
    return std::min(settings_.batch_size, settings_.samples - first_of(step));
  }
  /// Valid until the next call.
  std::span<const std::int64_t> samples_of(std::int64_t step);
  std::vector<std::int64_t> held_out_samples() const;
  std::uint64_t seed_of(std::int64_t epoch) const;

 private:
  std::int64_t first_of(std::int64_t step) const {
    return (step - 1) % settings_.steps_per_epoch() * settings_.batch_size;
  }

  Settings settings_;
  std::int64_t epoch_ = 0;
  std::vector<std::int64_t> order_;
};

}  // namespace baton
