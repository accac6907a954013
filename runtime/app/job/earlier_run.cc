#include "runtime/app/job/earlier_run.h"

#include <vector>

#include "runtime/app/job/run_files.h"
#include "runtime/app/job/run_notes.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/report/metrics_log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// For files that are never written in place. Not every file system has links, and `checkpoints` may be a
/// link to another.
void link_or_copy(const fs::path& from, const fs::path& to) {
  std::error_code failure;
  fs::create_hard_link(from, to, failure);
  if (failure) fs::copy_file(from, to);
}

void move_file(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  std::error_code failure;
  fs::rename(from, to, failure);
  if (!failure) return;
  fs::copy_file(from, to, fs::copy_options::overwrite_existing);
  fs::remove(from);
}

void remove_if_empty(const fs::path& folder) {
  std::error_code not_empty;
  if (!fs::is_symlink(folder)) fs::remove(folder, not_empty);
}

}  // namespace

bool EarlierRun::is_at_risk(const fs::path& out, std::int64_t step) {
  if (step > 0) return last_step_if_finished(out / kMetricsFile).has_value();
  return fs::file_size(out / kMetricsFile) > 0 || !CheckpointStore(out).committed_steps().empty() ||
         !written_by_a_run(out, {kBestWeightsFile}).empty();
}

EarlierRun::EarlierRun(fs::path out, std::int64_t step, bool reads_best) : out_(std::move(out)), step_(step) {
  for (int number = 1; folder_.empty() || !fs::create_directories(folder_); ++number)
    folder_ = out_ / kEarlierFolder / std::to_string(number);
  // The run's lock is on its metrics, so they stay where they are.
  for (const fs::path& log : written_by_a_run(out_, {kMetricsFile, kStatisticsFile, kLayoutFile}))
    fs::copy_file(log, kept(log));
  for (const fs::path& note : run_notes_in(out_)) fs::copy_file(note, kept(note));
  for (const fs::path& best : written_by_a_run(out_, {kBestWeightsFile})) {
    step > 0 || reads_best ? link_or_copy(best, kept(best)) : move_file(best, kept(best));
  }
  if (step > 0) return;
  for (const fs::path& events : event_files(out_)) move_file(events, kept(events));
  for (const fs::path& file : CheckpointStore(out_).files()) {
    move_file(file, kept(file));
    remove_if_empty(file.parent_path());
  }
}

fs::path EarlierRun::kept(const fs::path& file) const { return folder_ / file.lexically_relative(out_); }

bool EarlierRun::restore() const {
  const std::vector<std::int64_t> steps = CheckpointStore(out_).all_steps();
  if (!steps.empty() && steps.front() > step_) return false;
  for (const fs::path& best : written_by_a_run(out_, {kBestWeightsFile})) {
    std::error_code absent;
    if (!fs::equivalent(best, kept(best), absent)) return false;
  }
  for (const fs::path& note : run_notes_in(out_)) fs::remove(note);
  if (step_ == 0) {
    for (const fs::path& events : event_files(out_)) fs::remove(events);
  }
  const std::vector<fs::path> files(fs::recursive_directory_iterator(folder_), {});
  for (const fs::path& file : files) {
    if (fs::is_regular_file(file)) move_file(file, out_ / file.lexically_relative(folder_));
  }
  fs::remove_all(folder_);
  remove_if_empty(folder_.parent_path());
  return true;
}

}  // namespace baton
