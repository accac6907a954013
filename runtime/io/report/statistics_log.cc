#include "runtime/io/report/statistics_log.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/base/text/json.h"

namespace baton {
namespace {

/// Returns the seconds of the last line that stays.
double cut_after(const std::filesystem::path& path, std::int64_t step) {
  std::error_code absent;
  std::filesystem::resize_file(path, bytes_up_to_step(path, step), absent);
  std::ifstream file(path);
  std::string last;
  for (std::string line; std::getline(file, line);) last = line;
  const nlohmann::json record = json_or_null(last);
  return record.contains("seconds") && record["seconds"].is_number() ? record["seconds"].get<double>() : 0;
}

}  // namespace

StatisticsLog::StatisticsLog(const std::filesystem::path& path, std::int64_t first_step)
    : earlier_seconds_(cut_after(path, first_step - 1)), log_(path) {}

void StatisticsLog::record(std::int64_t step, std::int64_t epoch, NamedNumbers values) {
  constexpr double kMicroseconds = 1e6;
  const std::chrono::duration<double> own = std::chrono::steady_clock::now() - start_;
  values.emplace(values.begin(), "seconds",
                 std::round((earlier_seconds_ + own.count()) * kMicroseconds) / kMicroseconds);
  log_.record(step, epoch, values);
}

}  // namespace baton
