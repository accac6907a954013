#pragma once

#include <chrono>
#include <string>

#include "runtime/app/job/job.h"
#include "runtime/engine/step/step_report.h"
#include "runtime/io/report/event_log.h"
#include "runtime/io/report/metrics_log.h"
#include "runtime/io/report/progress.h"
#include "runtime/io/report/statistics_log.h"

namespace baton {

/// What one rank has measured over its whole run.
struct RankTotals {
  double busy_share = 0;
  std::int64_t peak_state_bytes = 0;
  std::int64_t peak_tensor_bytes = 0;
};

/// What rank 0 shows and logs. The job must outlive it.
class Reporter {
 public:
  Reporter(const Job& job, std::vector<std::string> metrics, std::int64_t first_step);

  /// Its samples and classes.
  void describe_data();
  /// Both return the figures that they have logged.
  NamedNumbers record(const StepReport& report, std::int64_t epoch);
  NamedNumbers record_validation(std::int64_t step, std::int64_t epoch, const NamedNumbers& means,
                                 bool is_best);
  /// Logs the ranks' memory, names the slowest stage, and says what to try.
  void summarise(const std::vector<RankTotals>& ranks);
  void say(const std::string& line);

 private:
  void record_events(const StepReport& report, NamedNumbers scalars);

  const Job& job_;
  std::vector<std::string> metrics_;
  MetricsLog log_;
  StatisticsLog statistics_;
  EventLog events_;
  Progress progress_;
  std::chrono::steady_clock::time_point last_event_ = std::chrono::steady_clock::now();
  std::int64_t samples_since_event_ = 0;
  std::int64_t tokens_since_event_ = 0;
};

/// Such as `loss 0.3121  accuracy 0.8873`.
std::string figures_text(const NamedNumbers& figures);

}  // namespace baton
