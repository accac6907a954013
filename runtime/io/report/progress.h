#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <string>

namespace baton {

/// The steps of a run whose batches have no known end.
inline constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max();

/// Shows how far a run is: a bar that redraws itself on a terminal, and otherwise a line now and then.
/// The loss and the speed that it shows are those since the last showing.
class Progress {
 public:
  /// If `steps` is kEndless, it shows no totals, no bar and no time left.
  Progress(std::FILE* stream, std::int64_t steps, std::int64_t epochs);

  void record(std::int64_t step, std::int64_t epoch, std::int64_t samples, double loss,
              std::int64_t tokens = 0);
  /// A line of its own, above the bar.
  void say(const std::string& line) const;

 private:
  using Clock = std::chrono::steady_clock;

  void draw_bar(std::int64_t step, const std::string& status) const;

  std::FILE* stream_;
  bool terminal_;
  std::int64_t steps_;
  std::int64_t epochs_;

  Clock::time_point shown_at_ = Clock::now();
  std::int64_t shown_step_ = 0;
  std::int64_t samples_ = 0;
  std::int64_t tokens_ = 0;
  double loss_sum_ = 0;
  std::int64_t losses_ = 0;
};

}  // namespace baton
