#include "runtime/engine/step/stopwatch.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <cmath>

#include "runtime/engine/gpu/transfers.h"

namespace baton {
namespace {

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

c10::Event timed_event(c10::Device device) {
  c10::Event event(device.type(), c10::EventFlag::BACKEND_DEFAULT);
  event.record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  return event;
}

}  // namespace

Stopwatch::Lap::Lap(Stopwatch& watch, std::optional<int> action, bool is_busy)
    : action_(watch.spans_ != nullptr ? action : std::nullopt), is_busy_(is_busy) {
  if (watch.is_paused_ || (!action_ && !is_busy)) return;
  watch_ = &watch;
  watch.mark([&watch](std::int64_t time) { watch.lap_starts_.push_back(time); });
}

Stopwatch::Lap::~Lap() {
  // After a failure, the device may take no more marks.
  if (watch_ == nullptr || std::uncaught_exceptions() > 0) return;
  watch_->mark([&watch = *watch_, action = action_, is_busy = is_busy_, step = watch_->step_,
                spans = watch_->spans_](std::int64_t time) {
    const std::int64_t start = watch.lap_starts_.back();
    watch.lap_starts_.pop_back();
    if (is_busy) watch.busy_ += time - start;
    if (action) spans->push_back({step, *action, start, time});
  });
}

void Stopwatch::begin_step(std::int64_t number, std::vector<Span>* spans) {
  step_ = number;
  spans_ = spans;
}

void Stopwatch::end_step() {
  spans_ = nullptr;
  mark([this](std::int64_t time) {
    const std::int64_t busy = std::exchange(busy_, 0);
    const std::optional<std::int64_t> start = std::exchange(last_step_end_, time);
    if (!start) return;
    for (Times* times : {&total_, &recent_}) *times = {times->busy + busy, times->all + (time - *start)};
  });
  read_marks();
}

void Stopwatch::settle() {
  await_device(device_);
  read_marks();
}

void Stopwatch::mark(Reader reader) {
  if (device_.is_cpu()) return reader(now());
  if (!passed_) {
    passed_ = timed_event(device_);
    await_device(device_);
    passed_at_ = now();
  }
  marks_.emplace_back(timed_event(device_), std::move(reader));
}

// Each time is taken from the mark before, since CUDA gives it in float32.
void Stopwatch::read_marks() {
  for (; !marks_.empty() && marks_.front().first.query(); marks_.pop_front()) {
    auto& [event, reader] = marks_.front();
    passed_at_ += std::llround(1e6 * passed_.value().elapsedTime(event));
    passed_ = std::move(event);
    reader(passed_at_);
  }
}

}  // namespace baton
