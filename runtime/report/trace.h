#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// The time that a rank spent on one of its actions. For a receive, that is the wait for the message.
struct Span {
  std::int64_t step = 0;
  /// The index in RankProgram::actions.
  std::int64_t action = 0;
  /// In nanoseconds of the steady clock, which the processes of a host share.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Records a span from its construction to its destruction, unless `spans` is null.
class SpanTimer {
 public:
  SpanTimer(std::vector<Span>* spans, std::int64_t step, int action)
      : spans_(spans), span_{.step = step, .action = action, .begin = spans != nullptr ? now() : 0} {}
  SpanTimer(const SpanTimer&) = delete;
  SpanTimer& operator=(const SpanTimer&) = delete;
  ~SpanTimer() {
    if (spans_ == nullptr) return;
    span_.end = now();
    spans_->push_back(span_);
  }

 private:
  static std::int64_t now();

  std::vector<Span>* spans_;
  Span span_;
};

/// How many steps a trace may hold and still be small enough for a viewer. At least one.
std::int64_t most_traced_steps(const Program& program);

/// Writes Chrome's JSON trace format, which Perfetto opens. `spans` has one list for each rank.
void write_trace(const std::filesystem::path& path, const Program& program,
                 const std::vector<std::vector<Span>>& spans);

}  // namespace baton
