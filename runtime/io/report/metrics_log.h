#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/file/descriptor.h"
#include "runtime/io/report/event_log.h"

namespace baton {

/// Writes `metrics.jsonl`. Each line is one write, so the file has only whole lines however the run ends.
class MetricsLog {
 public:
  explicit MetricsLog(const std::filesystem::path& path);

  /// JSON has no infinity or NaN, so those are written as null.
  void record(std::int64_t step, std::int64_t epoch, const NamedNumbers& values);
  /// A line of its own that belongs to no step. `name` needs no escaping.
  void record_list(std::string_view name, std::span<const std::int64_t> numbers);

 private:
  std::string path_;
  Descriptor file_;
  std::string line_;
};

/// The length of the lines at the start of such a file that belong to steps up to `step`.
std::int64_t bytes_up_to_step(const std::filesystem::path& path, std::int64_t step);

struct LoggedStep {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
};

/// Nothing unless the line starts as those of a MetricsLog do.
std::optional<LoggedStep> step_of_line(std::string_view line);

/// Nothing if the run that wrote the log has not finished.
std::optional<LoggedStep> last_step_if_finished(const std::filesystem::path& path);

}  // namespace baton
