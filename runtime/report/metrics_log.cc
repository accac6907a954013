#include "runtime/report/metrics_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "runtime/error/user_error.h"

namespace baton {

constexpr std::string_view kStart = R"({"step": )";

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

std::int64_t last_step_if_finished(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::int64_t step = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    // Only the closing summary has no step.
    if (!line.starts_with(kStart)) return step;
    std::from_chars(line.data() + kStart.size(), line.data() + line.size(), step);
  }
  return 0;
}

std::int64_t bytes_up_to_step(const std::filesystem::path& path, std::int64_t step) {
  std::ifstream file(path);
  std::int64_t bytes = 0;
  for (std::string line; std::getline(file, line) && !file.eof() && line.starts_with(kStart);) {
    std::int64_t number = INT64_MAX;
    std::from_chars(line.data() + kStart.size(), line.data() + line.size(), number);
    if (number > step) break;
    bytes += std::ssize(line) + 1;
  }
  return bytes;
}

}  // namespace baton
