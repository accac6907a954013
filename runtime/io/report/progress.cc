#include "runtime/io/report/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

constexpr double kSecondsBetweenBars = 0.2;
constexpr double kSecondsBetweenLines = 5;
constexpr std::int64_t kWidestBar = 30;
constexpr std::int64_t kNarrowestBar = 5;

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string rate_text(double rate) {
  return rate < 10 ? fmt::format("{:.2g}", rate) : fmt::format("{:.0f}", rate);
}

std::int64_t columns_of(std::FILE* terminal) {
  winsize size{};
  return ioctl(fileno(terminal), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::FILE* stream, std::int64_t steps, std::int64_t epochs)
    : stream_(stream), terminal_(isatty(fileno(stream)) != 0), steps_(steps), epochs_(epochs) {}

void Progress::record(std::int64_t step, std::int64_t epoch, std::int64_t samples, double loss,
                      std::int64_t tokens) {
  tokens_ += tokens;
  samples_ += samples;
  // A batch without labels has no loss.
  if (!std::isnan(loss)) {
    loss_sum_ += loss;
    ++losses_;
  }
  const bool first = shown_step_ == 0;
  const Clock::time_point now = Clock::now();
  const double seconds = std::chrono::duration<double>(now - shown_at_).count();
  if (!first && step != steps_ && seconds < (terminal_ ? kSecondsBetweenBars : kSecondsBetweenLines)) return;

  const auto steps = first ? 1 : static_cast<double>(step - shown_step_);
  std::string status = steps_ == kEndless
                           ? fmt::format("step {}  epoch {}", step, epoch)
                           : fmt::format("step {}/{}  epoch {}/{}", step, steps_, epoch, epochs_);
  status += fmt::format("  loss {:.4f}", losses_ > 0 ? loss_sum_ / static_cast<double>(losses_) : NAN);
  if (losses_ > 1) status += fmt::format(" (mean of {})", losses_);
  // The first step also waits for the other ranks to start, so it says nothing about speed.
  if (!first) status += fmt::format("  {} samples/s", rate_text(static_cast<double>(samples_) / seconds));
  if (!first && tokens_ > 0)
    status += fmt::format("  {} tokens/s", rate_text(static_cast<double>(tokens_) / seconds));
  if (!first && step != steps_ && steps_ != kEndless) {
    status += fmt::format("  {} left", clock_time(seconds / steps * static_cast<double>(steps_ - step)));
  }
  // A closed stream is no reason to lose the run, so failures to write are ignored.
  if (terminal_) {
    draw_bar(step, status);
  } else {
    std::fputs((status + "\n").c_str(), stream_);
  }
  std::fflush(stream_);
  shown_at_ = now;
  shown_step_ = step;
  samples_ = tokens_ = losses_ = 0;
  loss_sum_ = 0;
}

void Progress::say(const std::string& line) const {
  std::fputs(fmt::format("{}{}\n", terminal_ ? "\r\x1b[K" : "", line).c_str(), stream_);
  std::fflush(stream_);
}

void Progress::draw_bar(std::int64_t step, const std::string& status) const {
  // A line that wraps could not be drawn over.
  const std::int64_t room = columns_of(stream_) - 1;
  const std::int64_t width = std::min(kWidestBar, room - std::ssize(status) - 4);
  std::string line = status.substr(0, room);
  if (width >= kNarrowestBar && steps_ != kEndless) {
    const auto filled = static_cast<std::int64_t>(static_cast<double>(step) / static_cast<double>(steps_) *
                                                  static_cast<double>(width));
    line += fmt::format("  [{:<{}}]", std::string(filled, '='), width);
  }
  std::fputs(fmt::format("\r{}\x1b[K{}", line, step == steps_ ? "\n" : "").c_str(), stream_);
}

}  // namespace baton
