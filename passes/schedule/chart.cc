#include "passes/schedule/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

namespace baton {
namespace {

constexpr int least_columns = 10;

char letter_of(Phase phase, int local) {
  const std::string_view letters = local % 2 == 0 ? "FBW" : "fbw";
  return letters[static_cast<int>(phase) - static_cast<int>(Phase::forward)];
}

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.3g} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.3g} ms", seconds * 1e3) : fmt::format("{:.3g} us", seconds * 1e6);
}

}  // namespace

std::string text_chart(const Schedule& schedule, int width) {
  if (schedule.tasks.empty()) return "";
  const int stages = std::ranges::max(schedule.stage_of_chunk) + 1;
  const int digits = static_cast<int>(std::to_string(stages - 1).size());
  const auto label = [&](int stage) { return fmt::format("stage {:<{}}  ", stage, digits); };
  const int columns = std::max(least_columns, width - static_cast<int>(label(0).size()));
  const double column_seconds = schedule.tasks.back().end / columns;
  // A column shows the task that runs at its middle.
  const auto column_at = [&](double seconds) {
    return column_seconds > 0 ? std::min(columns, static_cast<int>(std::lround(seconds / column_seconds)))
                              : 0;
  };

  std::vector<std::string> lines(stages, std::string(columns, '.'));
  bool numbered = false;
  for (const Task& task : schedule.tasks) {
    const int first = column_at(task.start);
    const int length = column_at(task.end) - first;
    std::string bar = letter_of(task.phase, task.chunk / stages) + std::to_string(task.microbatch);
    if (std::ssize(bar) > length) bar.resize(1);
    numbered = numbered || bar.size() > 1;
    bar.resize(length, '-');
    lines[schedule.stage_of_chunk[task.chunk]].replace(first, length, bar);
  }

  std::string chart;
  for (int stage = 0; stage < stages; ++stage) chart += label(stage) + lines[stage] + "\n";
  chart += "F forward, B input gradient, W weight gradient, . idle\n";
  if (std::ssize(schedule.stage_of_chunk) > stages) chart += "lower case: every second chunk of a stage\n";
  return chart + fmt::format("{}a column is {}\n", numbered ? "numbers are micro-batches; " : "",
                             duration_text(column_seconds));
}

}  // namespace baton
