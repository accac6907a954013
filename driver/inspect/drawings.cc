#include "driver/inspect/drawings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "driver/inspect/markup.h"
#include "driver/inspect/texts.h"
#include "passes/layout/amounts.h"

namespace baton {
namespace {

constexpr double kAxisHeight = 22;

std::string box(double x, double y, double width, double height, std::string_view style,
                std::string_view tip) {
  return fmt::format(
      R"(<rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}" class="{}"><title>{}</title></rect>)"
      "\n",
      x, y, width, height, style, escaped(tip));
}

std::string time_axis(double y, double seconds) {
  constexpr int kTicks = 4;
  std::string parts = text_at(kLeft, y + (kAxisHeight / 2), "0", "faint");
  for (int tick = 1; tick <= kTicks; ++tick) {
    const double time = seconds * tick / kTicks;
    parts += fmt::format("<path d=\"M{:.1f} 0V{:.1f}\" class=\"grid\"/>", x_at(time, seconds), y);
    parts += text_at(x_at(time, seconds), y + (kAxisHeight / 2), seconds_text(time),
                     tick == kTicks ? "faint end" : "faint middle");
  }
  return parts;
}

/// The slots that go forwards from one chunk to another.
std::map<std::pair<int, int>, std::set<int>> crossings(const Program& program) {
  std::map<int, int> makers;
  for (const Function& function : program.functions) {
    for (const Binding result : function.results) {
      if (function.phase == Phase::forward) makers[result.slot] = function.chunk;
    }
  }
  std::map<std::pair<int, int>, std::set<int>> slots;
  for (const Function& function : program.functions) {
    for (const Binding argument : function.arguments) {
      const auto maker = makers.find(argument.slot);
      if (maker != makers.end() && maker->second < function.chunk)
        slots[{maker->second, function.chunk}].insert(argument.slot);
    }
  }
  return slots;
}

std::string shortened(const std::string& text) {
  constexpr std::size_t kMostLetters = 96;
  return text.size() <= kMostLetters
             ? text
             : text.substr(0, text.rfind(' ', kMostLetters)).substr(0, kMostLetters) + " ...";
}

}  // namespace

std::string chunk_graph(const Summary& summary, const Program& program) {
  constexpr double kBox = 32;
  constexpr double kLine = 20;
  constexpr double kBoxLeft = 120;
  constexpr double kArrow = kBoxLeft + 24;
  const std::int64_t samples = program.samples_of(0, program.batch_size).count;
  const auto edges = crossings(program);
  std::vector<double> tops;
  std::string parts;
  double y = 1;
  for (int chunk = 0; chunk < std::ssize(summary.chunks); ++chunk) {
    const double gap_top = y;
    std::vector<int> sources;
    for (const auto& [ends, slots] : edges) {
      if (ends.second != chunk) continue;
      std::vector<std::string> types;
      std::int64_t bytes = 0;
      for (const int slot : slots) {
        types.push_back(to_string(program.slots[slot].type));
        bytes += program.slots[slot].type.bytes(samples);
      }
      y += kLine;
      parts += text_at(kArrow + 14, y - 4,
                       shortened(fmt::format("{} from {}: {}", bytes_text(bytes),
                                             chunk_name(summary, ends.first), fmt::join(types, ", "))));
      sources.push_back(ends.first);
    }
    if (chunk > 0) y += kLine / 2;
    for (const int source : sources) {
      const double bend = kBoxLeft - std::min(kBoxLeft, 30.0 * (chunk - source));
      parts +=
          source == chunk - 1
              ? fmt::format("<path d=\"M{} {}V{}m-4 -7l4 7l4 -7\" class=\"edge\"/>\n", kArrow, gap_top, y)
              : fmt::format("<path d=\"M{0} {1}C{2} {1} {2} {3} {0} {3}m-7 -4l7 4l-7 4\" class=\"edge\"/>\n",
                            kBoxLeft, tops.at(source) + (kBox * 2 / 3), bend, y + (kBox / 3));
    }
    const ChunkSummary& own = summary.chunks[chunk];
    tops.push_back(y);
    parts += box(kBoxLeft, y, kWidth - kBoxLeft - 1, kBox, "stage", own.modules);
    parts += text_at(kBoxLeft + 12, y + (kBox / 2),
                     shortened(fmt::format("{}: {}", chunk_place(summary, chunk), own.modules)));
    y += kBox;
  }
  return svg(y + 1, "stage graph", parts);
}

std::string schedule_chart(const Timeline& timeline, int stages, double seconds) {
  constexpr double kLetterWidth = 9;
  const double row = stages > 16 ? 16 : 30;
  std::string parts = time_axis(stages * row, seconds);
  for (int stage = 0; stage < stages; ++stage)
    parts += text_at(0, (stage + 0.5) * row, fmt::format("stage {}", stage));
  for (const Bar& bar : timeline.bars) {
    const double x = x_at(bar.start, seconds);
    const double width = std::max(0.0, x_at(bar.end, seconds) - x);
    parts += box(x, (bar.stage * row) + 1, width, row - 2, width > 3 ? bar.kind + " wide" : bar.kind,
                 fmt::format("{}: {}", bar.description, seconds_text(bar.end - bar.start)));
    if (!bar.label.empty() && width > kLetterWidth * static_cast<double>(bar.label.size())) {
      parts += text_at(x + (width / 2), (bar.stage + 0.5) * row, bar.label, "label middle");
    }
  }
  return svg((stages * row) + kAxisHeight, "schedule", parts);
}

std::string memory_chart(const Summary& summary, int stage, double seconds) {
  constexpr double kHeight = 90;
  const StageSummary& own = summary.stages[stage];
  const auto most = static_cast<double>(
      std::ranges::max(summary.stages | std::views::transform(&StageSummary::peak_bytes)) + 1);
  const std::int64_t lasting = own.peak_bytes - own.activation_bytes - own.message_bytes;
  const auto y_at = [&](std::int64_t bytes) {
    return kHeight * (1 - (static_cast<double>(lasting + bytes) / most));
  };
  std::string outline = fmt::format("M{} {:.1f}", kLeft, y_at(0));
  for (const TaskSummary& task : summary.tasks) {
    if (summary.chunks[task.chunk].stage != stage) continue;
    outline += fmt::format("H{:.2f}V{:.1f}H{:.2f}V{:.1f}", x_at(task.start, seconds), y_at(task.peak_bytes),
                           x_at(task.end, seconds), y_at(task.held_bytes));
  }
  std::string parts = time_axis(kHeight, seconds);
  parts += box(kLeft, y_at(0), kWidth - kLeft - 1, kHeight - y_at(0), "other", bytes_text(lasting));
  parts += fmt::format("<path d=\"{}V{:.1f}Z\" class=\"forward\"><title>up to {}</title></path>\n", outline,
                       y_at(0), bytes_text(own.activation_bytes + own.message_bytes));
  parts += text_at(0, (kHeight / 2) - 9, fmt::format("stage {}", stage));
  parts += text_at(0, (kHeight / 2) + 9, bytes_text(own.peak_bytes), "faint");
  return svg(kHeight + kAxisHeight, "memory over time", parts);
}

}  // namespace baton
