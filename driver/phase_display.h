#pragma once

#include <atomic>
#include <thread>

namespace baton {

/// Says on standard error what a compilation is doing, once that has taken more than two seconds.
class PhaseDisplay {
 public:
  explicit PhaseDisplay(bool quiet);

  /// Null between phases. The text must outlive the display.
  void show(const char* phase) { phase_ = phase; }

 private:
  void watch(const std::stop_token& stop) const;

  std::atomic<const char*> phase_ = nullptr;
  std::jthread watcher_;
};

}  // namespace baton
