#include "driver/inspect/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

#include "driver/inspect/markup.h"
#include "passes/cost/json_file.h"
#include "runtime/error/user_error.h"
#include "runtime/file/atomic_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct Point {
  double step = 0;
  double value = 0;
};
using Curve = std::vector<Point>;
/// By the metric's name.
using Curves = std::map<std::string, Curve>;

constexpr int kColours = 8;
constexpr double kHeight = 240;
constexpr double kTop = 10;

Curves read_curves(const fs::path& folder) {
  std::ifstream file(folder / "metrics.jsonl");
  Curves curves;
  for (std::string line; std::getline(file, line);) {
    // The last line of a running job may be incomplete.
    const nlohmann::json record = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!record.is_object() || !record.value("step", nlohmann::json()).is_number()) continue;
    for (const auto& [name, value] : record.items()) {
      if (value.is_number() && name != "step" && name != "epoch")
        curves[name].push_back({record["step"], value});
    }
  }
  if (curves.empty())
    throw UserError(folder.string() + " has no metrics.jsonl with steps in it",
                    "pass the --out folders of runs");
  return curves;
}

/// The means of neighbouring points, so that a long run's curve is light and can be read.
Curve thinned(const Curve& curve) {
  constexpr std::size_t kMostPoints = 250;
  const std::size_t width = (curve.size() + kMostPoints - 1) / kMostPoints;
  Curve means;
  for (std::size_t first = 0; first < curve.size(); first += width) {
    const auto points = std::span(curve).subspan(first, std::min(width, curve.size() - first));
    Point& mean = means.emplace_back();
    for (const Point point : points) mean = {mean.step + point.step, mean.value + point.value};
    mean = {mean.step / static_cast<double>(points.size()), mean.value / static_cast<double>(points.size())};
  }
  return means;
}

std::string chart(const std::string& name, const std::vector<Curve>& curves, double steps) {
  constexpr int kTicks = 4;
  double least = INFINITY;
  double most = -INFINITY;
  for (const Point point : std::views::join(curves)) {
    least = std::min(least, point.value);
    most = std::max(most, point.value);
  }
  if (least == most) most += std::max(std::abs(most), 1e-9);
  const auto y_at = [&](double value) { return kTop + (kHeight * (most - value) / (most - least)); };
  std::string parts;
  for (int tick = 0; tick <= kTicks; ++tick) {
    const double value = least + ((most - least) * tick / kTicks);
    const double step = std::round(steps * tick / kTicks);
    parts += fmt::format("<path class=\"grid\" d=\"M{} {:.1f}H{}\"/>\n", kLeft, y_at(value), kWidth);
    parts += text_at(kLeft - 6, y_at(value), fmt::format("{:.4g}", value), "faint end");
    parts += text_at(x_at(step, steps), kTop + kHeight + 14, fmt::format("{:.0f}", step),
                     tick == kTicks ? "faint end" : "faint middle");
  }
  for (std::size_t run = 0; run < curves.size(); ++run) {
    if (curves[run].empty()) continue;
    std::string path;
    for (const Point point : curves[run])
      path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? "M" : "L", x_at(point.step, steps),
                          y_at(point.value));
    // Earlier runs are wider, so that curves which coincide can all be seen.
    parts += fmt::format(
        "<path class=\"curve run{}\" stroke-width=\"{:.1f}\" d=\"{}h0\"/>\n", run % kColours,
        1.5 + (2.5 * static_cast<double>(curves.size() - 1 - run) / static_cast<double>(curves.size())),
        path);
  }
  return fmt::format("<h2>{}</h2>\n{}", escaped(name),
                     svg(kTop + kHeight + 26, escaped(name + " by step"), parts));
}

}  // namespace

void write_report(const std::vector<fs::path>& folders, const fs::path& page) {
  std::vector<Curves> runs;
  std::vector<std::string> names = {"loss", "val_loss", "val_accuracy"};
  std::vector<Row> rows = {{"run", "steps", "last loss", "least val_loss", "best val_accuracy"}};
  std::string keys;
  double steps = 1;
  for (const fs::path& folder : folders) {
    check_distinct(page, {folder / "metrics.jsonl"});
    keys += key(fmt::format("run{}", runs.size() % kColours), escaped(folder.string()));
    Curves& curves = runs.emplace_back(read_curves(folder));
    for (const auto& [name, curve] : curves) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
      steps = std::max(steps, curve.back().step);
    }
    const auto figure = [&](const char* name, const auto& pick) {
      return curves[name].empty() ? "" : fmt::format("{:.6g}", pick(curves[name]));
    };
    rows.push_back(
        {folder.string(), figure("loss", [](const Curve& curve) { return curve.back().step; }),
         figure("loss", [](const Curve& curve) { return curve.back().value; }),
         figure("val_loss",
                [](const Curve& curve) { return std::ranges::min(curve, {}, &Point::value).value; }),
         figure("val_accuracy",
                [](const Curve& curve) { return std::ranges::max(curve, {}, &Point::value).value; })});
  }
  std::string html = page_start("Training runs") + table(rows, true) + "<p>" + keys + "</p>\n";
  for (const std::string& name : names) {
    std::vector<Curve> curves;
    curves.reserve(runs.size());
    for (Curves& run : runs) curves.push_back(thinned(run[name]));
    if (!std::ranges::all_of(curves, &Curve::empty)) html += chart(name, curves, steps);
  }
  write_text_file(page, html + "</html>\n");
  fmt::print("wrote {}\n", page.string());
}

}  // namespace baton
