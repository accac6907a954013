#include "driver/inspect/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <ranges>
#include <set>
#include <span>

#include "driver/inspect/markup.h"
#include "driver/inspect/run_record.h"
#include "passes/layout/amounts.h"
#include "runtime/base/file/atomic_file.h"

namespace baton {
namespace {

using Runs = std::vector<RunRecord>;
using Figure = std::optional<double>;

constexpr const char* kAbsent = "–";

Curve metric(const RunRecord& run, const std::string& name) {
  return run.metrics.contains(name) ? run.metrics.at(name) : Curve();
}

Figure last(const Curve& curve, double Point::* part = &Point::y) {
  return curve.empty() ? Figure() : curve.back().*part;
}

Figure extreme(const Curve& curve, const auto& order) {
  return curve.empty() ? Figure() : std::ranges::min(curve, order, &Point::y).y;
}

double sum_of(std::span<const Point> curve) {
  double sum = 0;
  for (const Point point : curve) sum += point.y;
  return sum;
}

Figure mean_rate(std::span<const Point> amounts, std::span<const Point> seconds) {
  return sum_of(amounts) > 0 && sum_of(seconds) > 0 ? sum_of(amounts) / sum_of(seconds) : Figure();
}

/// Each over several steps, since their reports come a little late and at times together.
Curve rates(const Curve& amounts, const Curve& seconds) {
  constexpr std::size_t kLeastSteps = 10;
  constexpr std::size_t kMostPoints = 50;
  const std::size_t points = std::clamp<std::size_t>(amounts.size() / kLeastSteps, 1, kMostPoints);
  Curve curve;
  for (std::size_t index = 0; index < points; ++index) {
    const std::size_t first = amounts.size() * index / points;
    const std::size_t count = (amounts.size() * (index + 1) / points) - first;
    const auto own = std::span(amounts).subspan(first, count);
    if (const Figure rate = mean_rate(own, std::span(seconds).subspan(first, count)))
      curve.push_back({own.back().x, *rate});
  }
  return curve;
}

Curve loss_by_time(const RunRecord& run) {
  Curve curve;
  for (const Point loss : metric(run, "loss")) {
    const auto time = std::ranges::lower_bound(run.seconds, loss.x, {}, &Point::x);
    if (time != run.seconds.end() && time->x == loss.x) curve.push_back({time->y, loss.y});
  }
  return curve;
}

std::string number_text(double number) { return fmt::format("{:.6g}", number); }

std::string amount_text(double amount) {
  return amount < 100 ? fmt::format("{:.3g}", amount) : fmt::format("{:.0f}", amount);
}

std::string memory_text(double bytes) { return bytes_text(std::llround(bytes)); }

std::string wall_time_text(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 60) return seconds_text(seconds);
  return whole < 3600 ? fmt::format("{} min {} s", whole / 60, whole % 60)
                      : fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::vector<Row> result_rows(const Runs& runs) {
  std::vector<Row> rows;
  const auto add = [&](const char* name, std::string (&text)(double), const auto& figure_of) {
    Row& row = rows.emplace_back(Row{name});
    for (const RunRecord& run : runs) {
      const Figure figure = std::invoke(figure_of, run);
      row.push_back(figure ? text(*figure) : kAbsent);
    }
  };
  const auto drop_if_absent = [&] {
    if (std::ranges::count(rows.back(), kAbsent) == std::ssize(runs)) rows.pop_back();
  };
  add("steps", amount_text, [](const RunRecord& run) { return last(metric(run, "loss"), &Point::x); });
  add("last loss", number_text, [](const RunRecord& run) { return last(metric(run, "loss")); });
  add("least val_loss", number_text,
      [](const RunRecord& run) { return extreme(metric(run, "val_loss"), std::less()); });
  drop_if_absent();
  add("best val_accuracy", number_text,
      [](const RunRecord& run) { return extreme(metric(run, "val_accuracy"), std::greater()); });
  drop_if_absent();
  add("last gradient norm", number_text, [](const RunRecord& run) { return last(run.gradient_norm); });
  add("largest gradient norm", number_text,
      [](const RunRecord& run) { return extreme(run.gradient_norm, std::greater()); });
  add("wall time", wall_time_text, &RunRecord::wall_seconds);
  add("samples a second", amount_text,
      [](const RunRecord& run) { return mean_rate(run.samples, run.step_seconds); });
  add("tokens a second", amount_text,
      [](const RunRecord& run) { return mean_rate(run.tokens, run.step_seconds); });
  drop_if_absent();
  add("peak memory of a rank", memory_text, &RunRecord::peak_tensor_bytes);
  add("of it, weights and their state", memory_text, &RunRecord::peak_state_bytes);
  return rows;
}

/// A run without a record of its flags makes none differ.
std::vector<Row> differing_flag_rows(const Runs& runs) {
  std::set<std::string> names;
  for (const RunRecord& run : runs) {
    for (const std::string& name : std::views::keys(run.flags)) names.insert(name);
  }
  std::vector<Row> rows;
  for (const std::string& name : names) {
    Row row = {name};
    std::set<std::string> values;
    for (const RunRecord& run : runs) {
      const std::string value = run.flags.contains(name) ? run.flags.at(name) : "not given";
      if (!run.flags.empty()) values.insert(value);
      row.push_back(run.flags.empty() ? kAbsent : value);
    }
    if (values.size() > 1) rows.push_back(std::move(row));
  }
  return rows;
}

std::vector<Row> layout_rows(const Runs& runs) {
  constexpr std::array kNames = {std::pair("device", "device"),
                                 std::pair("ranks", "ranks"),
                                 std::pair("stages", "stages"),
                                 std::pair("chunks", "chunks on a stage"),
                                 std::pair("replicas", "replicas"),
                                 std::pair("tensor_parallel", "tensor parallel"),
                                 std::pair("expert_parallel", "expert parallel"),
                                 std::pair("context_parallel", "context parallel"),
                                 std::pair("sequence_chunks", "sequence chunks"),
                                 std::pair("shard", "shard"),
                                 std::pair("batch_size", "batch size"),
                                 std::pair("microbatches", "micro-batches"),
                                 std::pair("schedule", "schedule"),
                                 std::pair("recomputed_operations", "recomputed operations")};
  std::vector<Row> rows;
  for (const auto& [entry, name] : kNames) {
    Row& row = rows.emplace_back(Row{name});
    for (const RunRecord& run : runs)
      row.push_back(run.layout.contains(entry) ? run.layout.at(entry) : kAbsent);
  }
  return rows;
}

/// `runs` is the table's first row, as markup.
std::string section(std::string_view title, const std::string& runs, const std::vector<Row>& rows) {
  std::string html = fmt::format("<h2>{}</h2>\n", title);
  if (rows.empty()) return html + "<p>None.</p>\n";
  return html + "<table class=\"runs\">\n" + runs + table_rows(rows, false) + "</table>\n";
}

std::string charts(const Runs& runs) {
  std::string html;
  const auto add = [&](std::string_view name, std::string_view x_name, const auto& curve_of) {
    std::vector<Curve> curves;
    curves.reserve(runs.size());
    for (const RunRecord& run : runs) curves.push_back(thinned(std::invoke(curve_of, run)));
    html += curve_chart(name, x_name, curves);
  };
  std::vector<std::string> names = {"loss", "val_loss", "val_accuracy"};
  for (const RunRecord& run : runs) {
    for (const std::string& name : std::views::keys(run.metrics)) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  for (const std::string& name : names)
    add(name, "step", [&](const RunRecord& run) { return metric(run, name); });
  add("gradient norm", "step", &RunRecord::gradient_norm);
  add("samples a second", "step", [](const RunRecord& run) { return rates(run.samples, run.step_seconds); });
  add("tokens a second", "step", [](const RunRecord& run) { return rates(run.tokens, run.step_seconds); });
  add("loss by wall time", "seconds", loss_by_time);
  return html;
}

}  // namespace

void write_report(const std::vector<std::filesystem::path>& folders, const std::filesystem::path& page) {
  Runs runs;
  std::string names = "<tr><th></th>";
  for (const std::filesystem::path& folder : folders) {
    check_distinct(page, files_of_run(folder));
    names += "<td>" + key(run_style(runs.size()), escaped(folder.string())) + "</td>";
    runs.push_back(read_run(folder));
  }
  names += "</tr>\n";
  std::string html = page_start("Training runs") + section("Results", names, result_rows(runs));
  if (runs.size() > 1) html += section("Flags that differ", names, differing_flag_rows(runs));
  html += section("Layout", names, layout_rows(runs));
  html += fmt::format("<p>{} stands for what a run did not record.</p>\n", kAbsent);
  write_text_file(page, html + charts(runs) + "</html>\n");
  fmt::print("wrote {}\n", page.string());
}

}  // namespace baton
