#include "driver/inspect/run_record.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/json.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kStatistics = "statistics.jsonl";
constexpr const char* kLayout = "layout.json";
constexpr const char* kConfig = "config.toml";
/// Where the flags go if `config.toml` is the user's.
constexpr const char* kOwnConfig = "baton.config.toml";

void for_each_record(const fs::path& path, const auto& visit) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    // The last line of a running job may be incomplete.
    const json record = json_or_null(line);
    if (record.is_object()) visit(record);
  }
}

std::optional<double> number_in(const json& record, const char* name) {
  const auto found = record.find(name);
  return found != record.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

/// `name` is a number, or one for each rank.
void raise_peak(std::optional<double>& peak, const json& record, const char* name) {
  for (const json& bytes : record.value(name, json())) {
    if (bytes.is_number()) peak = std::max(peak.value_or(0), bytes.get<double>());
  }
}

void add_metrics(RunRecord& run, const json& record) {
  const std::optional<double> step = number_in(record, "step");
  if (!step) {
    raise_peak(run.peak_tensor_bytes, record, "peak_tensor_bytes");
    raise_peak(run.peak_state_bytes, record, "peak_state_bytes");
    return;
  }
  for (const auto& [name, value] : record.items()) {
    if (value.is_number() && name != "step" && name != "epoch") run.metrics[name].push_back({*step, value});
  }
}

void add_statistics(RunRecord& run, const json& record) {
  const std::optional<double> step = number_in(record, "step");
  const std::optional<double> seconds = number_in(record, "seconds");
  if (!step || !seconds) return;
  const std::optional<double> before = std::exchange(run.wall_seconds, seconds);
  const std::optional<double> samples = number_in(record, "rows");
  if (!samples) return;
  run.seconds.push_back({*step, *seconds});
  if (const auto norm = number_in(record, "gradient_norm")) run.gradient_norm.push_back({*step, *norm});
  raise_peak(run.peak_tensor_bytes, record, "peak_tensor_bytes");
  // The first step also waits for the ranks to start, so it says nothing about speed.
  if (!before) return;
  run.samples.push_back({*step, *samples});
  run.tokens.push_back({*step, number_in(record, "tokens").value_or(0)});
  run.step_seconds.push_back({*step, *seconds - *before});
}

/// As it would be typed: without quotes, and a list with commas.
std::string plain_text(const json& value) {
  const auto text = [](const json& item) { return item.is_string() ? item.get<std::string>() : item.dump(); };
  const auto is_nested = [](const json& item) { return item.is_structured(); };
  if (value.is_object() || std::any_of(value.begin(), value.end(), is_nested)) return "?";
  std::vector<std::string> items;
  std::transform(value.begin(), value.end(), std::back_inserter(items), text);
  return fmt::to_string(fmt::join(items, ","));
}

/// A run writes one flag a line, with a value that is also JSON.
std::map<std::string, std::string> flags_in(const fs::path& folder) {
  constexpr std::string_view kEquals = " = ";
  std::ifstream file(folder / kOwnConfig);
  if (!file) file.open(folder / kConfig);
  std::map<std::string, std::string> flags;
  for (std::string line; std::getline(file, line);) {
    const std::size_t equals = line.find(kEquals);
    if (line.starts_with('#') || equals == std::string::npos) continue;
    const std::string text = line.substr(equals + kEquals.size());
    const json value = json_or_null(text);
    flags["--" + line.substr(0, equals)] = value.is_null() ? text : plain_text(value);
  }
  return flags;
}

std::map<std::string, std::string> layout_in(const fs::path& folder) {
  std::ostringstream text;
  text << std::ifstream(folder / kLayout).rdbuf();
  const json note = json_or_null(text.view());
  std::map<std::string, std::string> layout;
  if (!note.is_object()) return layout;
  for (const auto& [name, value] : note.items()) {
    // One count of replicas stands for all stages, as in the flag.
    const bool is_even = value.is_array() && !value.empty() &&
                         std::adjacent_find(value.begin(), value.end(), std::not_equal_to()) == value.end();
    layout[name] = plain_text(is_even ? value.front() : value);
  }
  return layout;
}

}  // namespace

std::vector<fs::path> files_of_run(const fs::path& folder) {
  return {folder / kMetrics, folder / kStatistics, folder / kLayout, folder / kConfig, folder / kOwnConfig};
}

RunRecord read_run(const fs::path& folder) {
  RunRecord run;
  for_each_record(folder / kMetrics, [&](const json& record) { add_metrics(run, record); });
  if (run.metrics.empty())
    throw UserError(folder.string() + " has no metrics.jsonl with steps in it",
                    "pass the --out folders of runs");
  for_each_record(folder / kStatistics, [&](const json& record) { add_statistics(run, record); });
  run.flags = flags_in(folder);
  run.layout = layout_in(folder);
  return run;
}

}  // namespace baton
