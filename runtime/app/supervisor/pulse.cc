#include "runtime/app/supervisor/pulse.h"

#include <fmt/format.h>
#include <poll.h>

#include <utility>

#include "runtime/app/supervisor/signals.h"

namespace baton {

Pulse::Pulse(Descriptor socket, int rank, std::string supervisor, double timeout, Abort abort)
    : rank_(rank),
      supervisor_(std::move(supervisor)),
      timeout_(timeout),
      abort_(std::move(abort)),
      channel_(std::move(socket)),
      thread_([this](const std::stop_token& stop) { beat(stop); }) {}

bool Pulse::may_begin(std::int64_t step) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !holding_ || stop_after_ || verdict_; });
  if (verdict_ || (stop_after_ && step > *stop_after_)) return false;
  begun_ = step;
  Activity::of_this_thread().step = step;
  return true;
}

void Pulse::ask_to_stop() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(holding_, true)) channel_.send({.kind = Note::Kind::wants_stop});
}

void Pulse::tell(const Note& note) {
  const std::scoped_lock lock(mutex_);
  channel_.send(note);
}

std::optional<std::int64_t> Pulse::await_rescue(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [&] { return rescued_step_.has_value(); });
  return rescued_step_;
}

Verdict Pulse::leave(const Note& last) {
  std::unique_lock lock(mutex_);
  leaving_ = true;
  channel_.send(last);
  changed_.wait(lock, [&] { return verdict_.has_value(); });
  return *verdict_;
}

void Pulse::beat(const std::stop_token& stop) {
  AwakeClock clock;
  double silent_seconds = 0;
  double seconds_since_pulse = 0;
  std::unique_lock lock(mutex_);
  while (!verdict_) {
    pollfd socket{.fd = channel_.descriptor(), .events = POLLIN};
    lock.unlock();
    poll(&socket, 1, kPulseInterval.count());
    lock.lock();
    if (stop.stop_requested()) return;
    const double elapsed = clock.lap();
    silent_seconds += elapsed;
    seconds_since_pulse += elapsed;
    while (const std::optional<Note> note = channel_.receive()) {
      silent_seconds = 0;
      hear(*note);
    }
    if (!verdict_ && (!channel_.is_open() || silent_seconds > timeout_)) {
      const std::string how =
          channel_.is_open() ? fmt::format("has not answered for {} s: it is suspended or cut off", timeout_)
                             : "ended unexpectedly";
      verdict_ = {Ending::broken,
                  fmt::format("error: {} {}\n  rank {} was {}\n", supervisor_, how, rank_, status().text)};
    }
    if (stop_is_requested() && !holding_) channel_.send({.kind = Note::Kind::wants_stop});
    if (std::chrono::duration<double>(seconds_since_pulse) >= kPulseInterval) {
      seconds_since_pulse = 0;
      channel_.send(status());
    }
  }
  changed_.notify_all();
  if (!leaving_) abort_(*verdict_);
}

void Pulse::hear(const Note& note) {
  if (note.kind == Note::Kind::hold) {
    holding_ = true;
    channel_.send({.kind = Note::Kind::holding, .number = begun_});
  } else if (note.kind == Note::Kind::stop_after) {
    stop_after_ = note.number;
    changed_.notify_all();
  } else if (note.kind == Note::Kind::rescue) {
    rescued_step_ = note.number;
    changed_.notify_all();
  } else if (note.kind == Note::Kind::end) {
    verdict_ = {note.ending, note.text};
  }
}

Note Pulse::status() {
  const std::int64_t step = activity_.step;
  // All that the host waits for later is stuck behind the device's oldest wait.
  const std::optional<Backlog::Wait> of_device = activity_.backlog.oldest();
  const int awaited = of_device ? of_device->peer : activity_.awaited.load();
  const std::pair wait(of_device.has_value(), of_device ? of_device->number : activity_.waits.load());
  std::string text = step == 0 ? "starting" : fmt::format("in step {}", step);
  // A wait that a lost peer has broken is over, but it is what the rank was doing.
  const int peer = awaited == Activity::kNobody && leaving_ ? activity_.last_awaited.load() : awaited;
  if (peer >= 0) text += fmt::format(", waiting for rank {}", peer);
  if (peer == Activity::kSeveral) text += ", waiting for a group of ranks";
  if (peer == Activity::kDevice) text += ", waiting for its GPU";
  const bool stalled = std::exchange(wait_seen_, wait) == wait && awaited != Activity::kNobody;
  return {.kind = stalled ? Note::Kind::stalled : Note::Kind::working, .text = text};
}

}  // namespace baton
