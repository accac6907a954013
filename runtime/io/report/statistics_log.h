#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>

#include "runtime/io/report/metrics_log.h"

namespace baton {

/// Writes `statistics.jsonl`: the time, and the other figures that differ between two runs of one job. They
/// stay out of `metrics.jsonl`, so that a resumed run's is the same as an uninterrupted one's.
class StatisticsLog {
 public:
  /// Drops the lines from `first_step` on, and lets the clock go on from the last one that stays.
  StatisticsLog(const std::filesystem::path& path, std::int64_t first_step);

  /// Adds `seconds`, the wall time so far.
  void record(std::int64_t step, std::int64_t epoch, NamedNumbers values);

 private:
  double earlier_seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  MetricsLog log_;
};

}  // namespace baton
