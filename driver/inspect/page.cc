#include "driver/inspect/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "driver/inspect/drawings.h"
#include "driver/inspect/markup.h"
#include "driver/inspect/texts.h"
#include "passes/layout/amounts.h"

namespace baton {
namespace {

/// Neighbouring operations from one place share a row.
std::string listing_table(const std::string& listing) {
  constexpr std::string_view kComment = "  // ";
  std::vector<std::pair<std::string, std::string>> groups;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (line == "}" || line.starts_with("  return")) continue;
    // A source line stands above its operations. Up to version 2, it stands beside each.
    const std::size_t comment = line.find(kComment);
    if (comment != std::string::npos) {
      std::string place = line.substr(comment + kComment.size());
      if (const std::size_t source = place.find("  "); source != std::string::npos) place[source] = '\n';
      if (groups.empty() || groups.back().first != place) groups.emplace_back(place, "");
    } else if (groups.empty() || line.starts_with("func.")) {
      groups.emplace_back();
    }
    if (line.find_first_not_of(' ') < comment) groups.back().second += line.substr(0, comment) + "\n";
  }
  std::string html = "<table class=\"listing\">\n";
  for (const auto& [place, code] : groups)
    html += fmt::format("<tr><td>{}</td><td>{}</td></tr>\n", escaped(place), escaped(code));
  return html + "</table>\n";
}

double length_of(const Timeline& timeline) {
  double seconds = std::max(timeline.step_seconds, 1e-9);
  for (const Bar& bar : timeline.bars) seconds = std::max(seconds, bar.end);
  return seconds;
}

std::string schedule_section(const Timeline& planned, const std::optional<Timeline>& measured, int stages) {
  const double seconds = std::max(length_of(planned), measured ? length_of(*measured) : 0);
  std::string html = "<h2>Schedule</h2>\n<p>" + key("forward", "forward") + key("backward", "backward") +
                     key("weight", "weight gradients") +
                     (measured ? key("other", "sending, reducing and updating") : "") +
                     "The numbers are micro-batches.</p>\n";
  const auto add = [&](std::string_view name, const Timeline& timeline) {
    html += fmt::format("<h3>As {}: {} a step</h3>\n{}", name, seconds_text(timeline.step_seconds),
                        schedule_chart(timeline, stages, seconds));
  };
  add("planned", planned);
  if (measured) add("measured", *measured);
  return html;
}

}  // namespace

std::string html_page(const std::string& title, const Summary& summary, const Program& program,
                      const std::vector<std::string>& listings, const std::optional<Timeline>& measured) {
  const auto stages = static_cast<int>(summary.stages.size());
  const Timeline planned = planned_timeline(summary);
  std::string html = page_start(title);
  html += table(fact_rows(summary, program), false) + "<h2>Stages</h2>\n" + table(stage_rows(summary), true);
  html += "<p>What crosses each cut, for one micro-batch. Gradients go back the same way.</p>\n" +
          chunk_graph(summary, program);
  html += schedule_section(planned, measured, stages);
  html += "<h2>Memory</h2>\n" + table(memory_rows(summary), true) + "<p>" +
          key("forward", "activations and messages") +
          key("other", "weights, gradients, optimizer state and the batch") + "</p>\n";
  for (int stage = 0; stage < stages; ++stage) html += memory_chart(summary, stage, length_of(planned));
  html += "<h2>Source and IR</h2>\n";
  if (has_chunks(summary)) html += "<p>The number in a function's name is that of its chunk.</p>\n";
  for (int chunk = 0; chunk < std::ssize(listings); ++chunk) {
    html += fmt::format("<details><summary>{}: {}</summary>\n{}</details>\n", chunk_place(summary, chunk),
                        escaped(summary.chunks[chunk].modules), listing_table(listings[chunk]));
  }
  return html + "</html>\n";
}

}  // namespace baton
