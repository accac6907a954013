#include "runtime/app/training/reporter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "runtime/app/job/run_files.h"
#include "runtime/app/training/expert_loads.h"
#include "runtime/base/file/atomic_file.h"
#include "runtime/base/names/names.h"
#include "runtime/io/report/layout_note.h"

namespace baton {
namespace {

double gradient_norm(const StepReport& report) {
  double squares = 0;
  for (const RankStatistics& rank : report.ranks) squares += rank.gradient_squares;
  return std::sqrt(squares) / report.loss_scale.value_or(1);
}

NamedNumbers statistics_of(const StepReport& report, std::int64_t samples) {
  NamedNumbers numbers;
  numbers.emplace_back("rows", samples);
  if (report.tokens > 0) numbers.emplace_back("tokens", report.tokens);
  if (report.ranks.empty()) return numbers;
  numbers.emplace_back("gradient_norm", gradient_norm(report));
  numbers.emplace_back("peak_tensor_bytes", std::ranges::max(std::views::transform(
                                                report.ranks, &RankStatistics::peak_tensor_bytes)));
  return numbers;
}

std::string advice(const Job& job, double most_busy, double least_busy) {
  constexpr double kUneven = 0.85;
  constexpr double kMostlyBusy = 0.8;
  if (least_busy < kUneven * most_busy)
    return "the stages are uneven: time them with `baton profile`, and compile with --costs";
  if (most_busy >= kMostlyBusy) return "the ranks are evenly busy, so only more of them would be faster";
  const auto is_slow = [&](const Input& input) { return job.data.is_slow(input.name); };
  if (std::ranges::any_of(job.program().inputs, is_slow))
    return "the ranks may be waiting for data: store it at its final size, or as arrays";
  return "all ranks wait often: try a larger --batch-size, or compare the schedules with `baton plan`";
}

}  // namespace

Reporter::Reporter(const Job& job, std::vector<std::string> metrics, std::int64_t first_step)
    : job_(job),
      metrics_(std::move(metrics)),
      log_(job.options.out / kMetricsFile),
      statistics_(job.options.out / kStatisticsFile, first_step),
      events_(job.options.out / kEventsFolder, first_step),
      progress_(stdout, job.steps, SampleOrder(job.order).epoch_of(job.steps)) {
  write_text_file(job.options.out / kLayoutFile,
                  layout_note(job.program(), job.artifact.text("summary").value_or("")));
}

void Reporter::describe_data() {
  if (job_.options.fed_batches) return;
  std::string line = fmt::format("{} samples", job_.order.samples);
  if (const std::int64_t samples =
          job_.validation_data ? job_.validation_data->samples() : job_.order.held_out)
    line += fmt::format(", and {} to validate on", samples);
  if (const auto& classes = job_.data.classes(); !classes.empty()) {
    const bool are_tags = job_.data.types().at("target").shape.size() > 1;
    line += fmt::format("; {} {}: {}", classes.size(), are_tags ? "labels for each sample" : "classes",
                        first_few(classes));
  }
  say(line);
}

NamedNumbers Reporter::record(const StepReport& report, std::int64_t epoch) {
  NamedNumbers scalars;
  for (std::size_t index = 0; index < metrics_.size(); ++index)
    scalars.emplace_back(metrics_[index], report.metrics[index]);
  scalars.emplace_back("lr", report.learning_rate);
  if (report.loss_scale) scalars.emplace_back("loss_scale", *report.loss_scale);
  const std::int64_t samples = report.samples;
  log_.record(report.step, epoch, scalars);
  statistics_.record(report.step, epoch, statistics_of(report, samples));
  samples_since_event_ += samples;
  tokens_since_event_ += report.tokens;
  if (!report.ranks.empty()) record_events(report, scalars);
  if (!job_.options.quiet)
    progress_.record(report.step, epoch, samples, report.metrics.front(), report.tokens);
  return scalars;
}

void Reporter::record_events(const StepReport& report, NamedNumbers scalars) {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - std::exchange(last_event_, now)).count();
  scalars.emplace_back("rows_per_second",
                       static_cast<double>(std::exchange(samples_since_event_, 0)) / seconds);
  if (tokens_since_event_ > 0)
    scalars.emplace_back("tokens_per_second",
                         static_cast<double>(std::exchange(tokens_since_event_, 0)) / seconds);
  for (std::size_t rank = 0; rank < report.ranks.size(); ++rank) {
    scalars.emplace_back(fmt::format("idle_share/rank{}", rank), report.ranks[rank].idle_share);
    scalars.emplace_back(fmt::format("peak_tensor_bytes/rank{}", rank), report.ranks[rank].peak_tensor_bytes);
  }
  scalars.emplace_back("gradient_norm", gradient_norm(report));
  std::ranges::move(expert_loads(job_.program(), report.ranks), std::back_inserter(scalars));
  events_.record(report.step, scalars);
}

NamedNumbers Reporter::record_validation(std::int64_t step, std::int64_t epoch, const NamedNumbers& means,
                                         bool is_best) {
  NamedNumbers scalars;
  for (const auto& [name, mean] : means) scalars.emplace_back("val_" + name, mean);
  log_.record(step, epoch, scalars);
  statistics_.record(step, epoch, {});
  events_.record(step, scalars);
  say(fmt::format("step {}  {}{}", step, figures_text(scalars), is_best ? "  (best)" : ""));
  return scalars;
}

void Reporter::summarise(const std::vector<RankTotals>& ranks) {
  for (const auto& [name, member] : {std::pair("peak_state_bytes", &RankTotals::peak_state_bytes),
                                     {"peak_tensor_bytes", &RankTotals::peak_tensor_bytes}}) {
    const auto numbers = std::views::transform(ranks, member);
    log_.record_list(name, std::vector(numbers.begin(), numbers.end()));
  }
  if (ranks.size() == 1) return;
  const auto [idlest, busiest] = std::ranges::minmax_element(ranks, {}, &RankTotals::busy_share);
  say(fmt::format("slowest: stage {} on rank {}, busy {:.0f} % of the time; rank {} was busy {:.0f} %\n  {}",
                  job_.program().ranks[busiest - ranks.begin()].stage, busiest - ranks.begin(),
                  100 * busiest->busy_share, idlest - ranks.begin(), 100 * idlest->busy_share,
                  advice(job_, busiest->busy_share, idlest->busy_share)));
}

void Reporter::say(const std::string& line) {
  if (!job_.options.quiet) progress_.say(line);
}

std::string figures_text(const NamedNumbers& figures) {
  const auto text = [](const auto& figure) { return fmt::format("{} {:.4f}", figure.first, figure.second); };
  return fmt::to_string(fmt::join(std::views::transform(figures, text), "  "));
}

}  // namespace baton
