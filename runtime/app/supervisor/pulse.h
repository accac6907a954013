#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "runtime/app/supervisor/channel.h"
#include "runtime/app/supervisor/supervisor.h"
#include "runtime/engine/transport/activity.h"

namespace baton {

/// A rank's line to the supervisor. A thread of its own reports what the thread that made it is doing.
class Pulse {
 public:
  /// Is called on the pulse's thread if the run ends while the rank may still be at work or in a wait.
  using Abort = std::function<void(const Verdict&)>;

  /// `supervisor` names it in messages. It may be silent for `timeout` seconds.
  Pulse(Descriptor socket, int rank, std::string supervisor, double timeout, Abort abort);

  /// False if all ranks have agreed to stop before `step`.
  bool may_begin(std::int64_t step);
  /// As a signal does, but this rank begins no step until the ranks have agreed on their last.
  void ask_to_stop();
  /// Any thread may call this.
  void tell(const Note& note);
  /// Waits until another rank has failed, and gives the step that all are to save. Nothing after `stop`.
  std::optional<std::int64_t> await_rescue(const std::stop_token& stop);
  /// Sends `last`, which is `done` or `failed`, and waits for the end of the whole run.
  Verdict leave(const Note& last);

 private:
  void beat(const std::stop_token& stop);
  void hear(const Note& note);
  Note status();

  int rank_;
  std::string supervisor_;
  double timeout_;
  Abort abort_;
  Activity& activity_ = Activity::of_this_thread();

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Channel channel_;
  std::int64_t begun_ = 0;
  /// Whether the device's or the host's, and its number.
  std::pair<bool, std::int64_t> wait_seen_ = {false, -1};
  bool holding_ = false;
  bool leaving_ = false;
  std::optional<std::int64_t> stop_after_;
  std::optional<std::int64_t> rescued_step_;
  std::optional<Verdict> verdict_;
  std::jthread thread_;
};

}  // namespace baton
