#include "driver/phase_display.h"

#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>

#include "runtime/base/error/messages.h"

namespace baton {

PhaseDisplay::PhaseDisplay(bool quiet) {
  if (!quiet) watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void PhaseDisplay::watch(const std::stop_token& stop) const {
  using std::chrono::seconds;
  const auto start = std::chrono::steady_clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  const char* shown = nullptr;
  for (seconds due(2); !stopped.wait_until(lock, stop, start + due, [&] { return stop.stop_requested(); });
       ++due) {
    const char* phase = phase_;
    if (phase != nullptr && phase != std::exchange(shown, phase))
      print_message("progress", fmt::format("compiling, after {} s: {}\n", due.count(), phase));
  }
}

}  // namespace baton
