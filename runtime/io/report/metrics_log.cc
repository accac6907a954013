#include "runtime/io/report/metrics_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "runtime/base/error/user_error.h"

namespace baton {

MetricsLog::MetricsLog(const std::filesystem::path& path)
    : path_(path.string()), file_(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!file_) {
    throw UserError(fmt::format("cannot write {}: {}", path_, last_system_error()), "choose another --out");
  }
}

void MetricsLog::record(std::int64_t step, std::int64_t epoch, const NamedNumbers& values) {
  line_.clear();
  const auto end = std::back_inserter(line_);
  fmt::format_to(end, R"({{"step": {}, "epoch": {})", step, epoch);
  for (const auto& [name, value] : values) {
    fmt::format_to(end, ", {}: {}",
                   nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
                   std::isfinite(value) ? fmt::to_string(value) : "null");
  }
  line_ += "}\n";
  file_.write(line_, path_);
}

void MetricsLog::record_list(std::string_view name, std::span<const std::int64_t> numbers) {
  file_.write(fmt::format("{{\"{}\": [{}]}}\n", name, fmt::join(numbers, ", ")), path_);
}

std::optional<LoggedStep> step_of_line(std::string_view line) {
  const auto take = [&](std::string_view key, std::int64_t& number) {
    if (!line.starts_with(key)) return false;
    const auto [end, error] = std::from_chars(line.data() + key.size(), line.data() + line.size(), number);
    line.remove_prefix(end - line.data());
    return error == std::errc();
  };
  LoggedStep logged;
  if (!take(R"({"step": )", logged.step) || !take(R"(, "epoch": )", logged.epoch)) return std::nullopt;
  return logged;
}

std::optional<LoggedStep> last_step_if_finished(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::optional<LoggedStep> last;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const std::optional<LoggedStep> logged = step_of_line(line);
    // Only the closing summary has no step.
    if (!logged) return last;
    last = logged;
  }
  return std::nullopt;
}

std::int64_t bytes_up_to_step(const std::filesystem::path& path, std::int64_t step) {
  std::ifstream file(path);
  std::int64_t bytes = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const std::optional<LoggedStep> logged = step_of_line(line);
    if (!logged || logged->step > step) break;
    bytes += std::ssize(line) + 1;
  }
  return bytes;
}

}  // namespace baton
