#include "compiler/inspect/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "compiler/inspect/drawings.h"
#include "compiler/inspect/texts.h"
#include "passes/layout/amounts.h"

namespace baton {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6675; --paper: #fff; --line: #d8dce3; --panel: #f2f4f8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ef; --faint: #9aa3b2; --paper: #15181e; --line: #353b47; --panel: #20252e }
}
body { max-width: 1040px; margin: 2em auto; padding: 0 1em; font: 15px/1.45 system-ui, sans-serif;
       color: var(--ink); background: var(--paper); overflow-wrap: anywhere }
h2 { margin-top: 1.8em; font-size: 1.2em }
h3 { margin: 1em 0 .3em; font-size: 1em }
table { border-collapse: collapse; width: 100% }
th, td { padding: .2em 1em .2em 0; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top }
th { color: var(--faint); font-weight: 500; white-space: nowrap }
summary { cursor: pointer; padding: .3em 0 }
.listing { table-layout: fixed; font: 12px/1.4 ui-monospace, monospace }
.listing td { white-space: pre-wrap }
.listing td:first-child { width: 32%; color: var(--faint) }
.listing td:first-child:empty + td { background: var(--panel); font-weight: 600 }
svg { display: block; width: 100% }
text { fill: var(--ink); font-size: 14px; dominant-baseline: central; pointer-events: none }
.faint { fill: var(--faint); font-size: 12px }
.label { fill: #fff; font-size: 12px }
.middle { text-anchor: middle }
.end { text-anchor: end }
.grid { stroke: var(--line) }
.edge { fill: none; stroke: var(--faint); stroke-width: 1.5 }
.stage { fill: var(--panel); stroke: var(--line); rx: 6px }
.wide { stroke: var(--paper) }
.forward { fill: #2f6fc4; border-color: #2f6fc4 }
.backward { fill: #b85c12; border-color: #b85c12 }
.weight { fill: #22825b; border-color: #22825b }
.other { fill: #9aa3b2; border-color: #9aa3b2 }
.key { margin-right: 1.2em; padding-left: .4em; border-left: 1em solid; border-left-color: inherit }
</style>
)";

std::string key(std::string_view style, std::string_view meaning) {
  return fmt::format(R"(<span class="{}"><span class="key">{}</span></span>)", style, meaning);
}

/// The headings are the first row, or else the first cell of each.
std::string table(const std::vector<Row>& rows, bool headings_on_top) {
  std::string html = "<table>\n";
  for (const Row& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      const bool heading = headings_on_top ? &row == rows.data() : &cell == row.data();
      html += fmt::format("<{0}>{1}</{0}>", heading ? "th" : "td", escaped(cell));
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

/// Neighbouring operations from one place share a row.
std::string listing_table(const std::string& listing) {
  constexpr std::string_view kComment = "  // ";
  std::vector<std::pair<std::string, std::string>> groups;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (line == "}" || line.starts_with("  return")) continue;
    const std::size_t comment = line.find(kComment);
    std::string place = comment == std::string::npos ? "" : line.substr(comment + kComment.size());
    if (const std::size_t source = place.find("  "); source != std::string::npos) place[source] = '\n';
    if (groups.empty() || groups.back().first != place) groups.emplace_back(place, "");
    groups.back().second += line.substr(0, comment) + "\n";
  }
  std::string html = "<table class=\"listing\">\n";
  for (const auto& [place, code] : groups) html += fmt::format("<tr><td>{}</td><td>{}</td></tr>\n", escaped(place), escaped(code));
  return html + "</table>\n";
}

double length_of(const Timeline& timeline) {
  double seconds = std::max(timeline.step_seconds, 1e-9);
  for (const Bar& bar : timeline.bars) seconds = std::max(seconds, bar.end);
  return seconds;
}

std::string schedule_section(const Timeline& planned, const std::optional<Timeline>& measured, int ranks) {
  const double seconds = std::max(length_of(planned), measured ? length_of(*measured) : 0);
  std::string html = "<h2>Schedule</h2>\n<p>" + key("forward", "forward") + key("backward", "backward") +
                     key("weight", "weight gradients") + (measured ? key("other", "sending, reducing and updating") : "") +
                     "The numbers are micro-batches.</p>\n";
  const auto add = [&](std::string_view name, const Timeline& timeline) {
    html += fmt::format("<h3>As {}: {} a step</h3>\n{}", name, seconds_text(timeline.step_seconds),
                        schedule_chart(timeline, ranks, seconds));
  };
  add("planned", planned);
  if (measured) add("measured", *measured);
  return html;
}

}  // namespace

std::string html_page(const std::string& title, const Summary& summary, const Program& program,
                      const std::vector<std::string>& listings, const std::optional<Timeline>& measured) {
  const auto ranks = static_cast<int>(summary.ranks.size());
  const Timeline planned = planned_timeline(summary);
  std::string html = kHead + fmt::format("<title>{0}</title>\n<h1>{0}</h1>\n", escaped(title));
  html += table(fact_rows(summary, program), false) + "<h2>Stages</h2>\n" + table(rank_rows(summary), true);
  html += "<p>What crosses each cut, for one micro-batch. Gradients go back the same way.</p>\n" + stage_graph(summary, program);
  html += schedule_section(planned, measured, ranks);
  html += "<h2>Memory</h2>\n" + table(memory_rows(summary), true) + "<p>" + key("forward", "activations and messages") +
          key("other", "weights, gradients, optimizer state and the batch") + "</p>\n";
  for (int rank = 0; rank < ranks; ++rank) html += memory_chart(summary, rank, length_of(planned));
  html += "<h2>Source and IR</h2>\n";
  for (std::size_t stage = 0; stage < listings.size(); ++stage) {
    html += fmt::format("<details><summary>stage {}: {}</summary>\n{}</details>\n", stage,
                        escaped(summary.stages[stage].modules), listing_table(listings[stage]));
  }
  return html + "</html>\n";
}

}  // namespace baton
