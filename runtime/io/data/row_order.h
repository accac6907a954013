#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace baton {

/// Which rows each step trains on. It depends on these settings alone, so all ranks agree on any machine.
class RowOrder {
 public:
  struct Settings {
    std::int64_t rows = 0;
    std::int64_t batch_size = 0;
    bool drop_last = false;
    bool shuffle = true;
    std::uint64_t seed = 0;
    /// The data has so many rows more, for validation: a seeded choice, or without `shuffle` the last.
    std::int64_t held_out = 0;

    std::int64_t steps_per_epoch() const { return (rows + (drop_last ? 0 : batch_size - 1)) / batch_size; }
  };

  /// An epoch must have at least one step.
  explicit RowOrder(const Settings& settings) : settings_(settings) {}

  /// Steps and epochs count from 1.
  std::int64_t epoch_of(std::int64_t step) const { return ((step - 1) / settings_.steps_per_epoch()) + 1; }
  std::int64_t count_of(std::int64_t step) const {
    return std::min(settings_.batch_size, settings_.rows - first_of(step));
  }
  /// Valid until the next call.
  std::span<const std::int64_t> rows_of(std::int64_t step);
  std::vector<std::int64_t> held_out_rows() const;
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
