#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/io/report/trace.h"

namespace baton {

/// Times a rank's work where it runs. A GPU is not waited for, so what it did is known some steps later.
class Stopwatch {
 public:
  struct Times {
    std::int64_t busy = 0;
    std::int64_t all = 0;

    double busy_share() const { return all == 0 ? 1 : static_cast<double>(busy) / static_cast<double>(all); }
  };

  /// Times the work that is started while it lives.
  class Lap {
   public:
    /// Adds a span for `action`, if there is one and the step is traced.
    Lap(Stopwatch& watch, std::optional<int> action, bool is_busy);
    Lap(const Lap&) = delete;
    Lap& operator=(const Lap&) = delete;
    ~Lap();

   private:
    Stopwatch* watch_ = nullptr;
    std::optional<int> action_;
    bool is_busy_;
  };

  explicit Stopwatch(c10::Device device) : device_(device) {}

  /// Unless it is null, `spans` must live until `settle`.
  void begin_step(std::int64_t number, std::vector<Span>* spans);
  void end_step();
  bool is_tracing() const { return spans_ != nullptr; }
  /// Laps that start meanwhile time nothing.
  void pause(bool is_paused) { is_paused_ = is_paused; }
  /// Waits for the device.
  void settle();

  /// The first step, which warms up, is left out.
  Times total() const { return total_; }
  Times take_recent() { return std::exchange(recent_, {}); }

 private:
  /// Is given the nanoseconds of the steady clock at which the device came by.
  using Reader = std::function<void(std::int64_t)>;

  void mark(Reader reader);
  void read_marks();

  c10::Device device_;
  std::int64_t step_ = 0;
  std::vector<Span>* spans_ = nullptr;
  bool is_paused_ = false;
  std::deque<std::pair<c10::Event, Reader>> marks_;
  /// The last mark that was read, and its time.
  std::optional<c10::Event> passed_;
  std::int64_t passed_at_ = 0;
  std::vector<std::int64_t> lap_starts_;
  std::int64_t busy_ = 0;
  std::optional<std::int64_t> last_step_end_;
  Times total_;
  Times recent_;
};

}  // namespace baton
