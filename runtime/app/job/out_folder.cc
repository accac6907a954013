#include "runtime/app/job/out_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "runtime/app/job/disk_room.h"
#include "runtime/app/job/run_files.h"
#include "runtime/app/job/run_notes.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"
#include "runtime/io/report/metrics_log.h"
#include "runtime/io/weights/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// The trained weights of a finished run.
std::optional<fs::path> result_in(const fs::path& out) {
  const std::vector<fs::path> results = written_by_a_run(out, {kWeightsFile, kModelFolder});
  return results.empty() ? std::nullopt : std::optional(results.front());
}

}  // namespace

OutFolder::OutFolder(const Job& job) : job_(job), store_(job.options.out) {
  const RunOptions& options = job.options;
  if (options.eval) return;
  protect_files_of_others();
  lock();
  if (!options.trace.empty()) (void)AtomicFile(options.trace);
  if (!options.overwrite && !options.resume) refuse_earlier_run(options.out);
  identity_.emplace(job);
  if (options.resume) {
    find_checkpoint();
    protect_result();
  }
  check_disk_room(job, resumed_step_, resumed_step_ > 0 ? std::ssize(store_.committed_steps()) : 0);
  std::vector unwritten = {job.writes_model_folder() ? kWeightsFile : kModelFolder};
  if (options.onnx_bytes == 0 || job.writes_model_folder())
    unwritten.insert(unwritten.end(), {kTrainedOnnxFile, kTrainedOnnxData});
  stale_results_ = written_by_a_run(options.out, unwritten);
  std::erase_if(stale_results_, std::bind_front(&OutFolder::is_given, this));
}

void OutFolder::protect_files_of_others() const {
  const fs::path& out = job_.options.out;
  refuse_to_replace(out, {kMetricsFile, kStatisticsFile, kLayoutFile});
  job_.writes_model_folder() ? check_replaceable(out / kModelFolder) : refuse_to_replace(out, {kWeightsFile});
  if (job_.validates()) refuse_to_replace(out, {kBestWeightsFile});
  if (const std::optional<fs::path> file = store_.foreign_file()) refuse_to_replace(*file);
}

// A run may start from the weights that it is about to replace.
bool OutFolder::is_given(const fs::path& path) const {
  std::error_code absent;
  return std::ranges::any_of(job_.options.init_from, [&](const fs::path& given) {
    return fs::equivalent(path, given, absent) || fs::equivalent(path, given.parent_path(), absent);
  });
}

void OutFolder::protect_result() const {
  const fs::path& out = job_.options.out;
  const std::optional<fs::path> result = result_in(out);
  const std::optional<LoggedStep> last = last_step_if_finished(out / kMetricsFile);
  // Beside the logs of an unfinished run, the result is that of a run which it is to replace.
  if (!result || (!last && (resumed_step_ > 0 || fs::exists(out / kEarlierFolder)))) return;
  const std::string help = fmt::format("pass --init-from {} with another --out", result->string());
  if (!last || resumed_step_ == 0)
    throw UserError(fmt::format("{} holds a finished run, and no checkpoint to go on from", out.string()),
                    help);
  const bool by_epoch = job_.ends_with_loader();
  const std::int64_t reached = by_epoch ? last->epoch : last->step;
  if (const std::int64_t wanted = by_epoch ? job_.options.epochs.value_or(1) : job_.steps; reached > wanted) {
    throw UserError(
        fmt::format("{0} has finished at {1} {2}, past this run's last {1}, {3}", out.string(),
                    by_epoch ? "epoch" : "step", reached, wanted),
        "--steps and --epochs count from the start of the whole run, so pass a larger number, or " + help);
  }
}

// The lock is on a file that is open for writing, since NFS has none on folders.
void OutFolder::lock() {
  const fs::path& out = job_.options.out;
  std::error_code failure;
  fs::create_directories(out, failure);
  if (!failure) metrics_ = Descriptor(open((out / kMetricsFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!metrics_) {
    throw UserError(fmt::format("cannot write to {}: {}", out.string(),
                                failure ? failure.message() : last_system_error()),
                    "choose an --out that you may write to");
  }
  if (flock(metrics_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UserError(fmt::format("another run is using {}", out.string()),
                    "choose another --out, or wait for that run to end");
  }
}

void OutFolder::find_checkpoint() {
  if (job_.options.eval) return;
  const std::optional<Checkpoint> checkpoint = store_.newest_whole();
  resumed_step_ = checkpoint ? checkpoint->manifest().step : 0;
  if (!checkpoint) return;
  identity_.value().go_on_from(*checkpoint);
  if (resumed_step_ > job_.steps && !job_.ends_with_loader()) {
    throw UserError(fmt::format("{} is already at step {}, past this run's last step, {}",
                                job_.options.out.string(), resumed_step_, job_.steps),
                    "--steps and --epochs count from the start of the whole run, so pass a larger number");
  }
}

void OutFolder::rewind() {
  if (job_.options.eval) return;
  const fs::path& out = job_.options.out;
  if (EarlierRun::is_at_risk(out, resumed_step_)) {
    EarlierRun earlier(out, resumed_step_, /*reads_best=*/is_given(out / kBestWeightsFile));
    if (!earlier_) earlier_ = std::move(earlier);
  }
  write_run_notes(job_);
  store_.set_aside_after(resumed_step_);
  const std::int64_t kept = bytes_up_to_step(job_.options.out / kMetricsFile, resumed_step_);
  if (ftruncate(metrics_.get(), kept) != 0) throw_system_error("cannot shorten the metrics");
}

void OutFolder::commit(std::int64_t step, const std::vector<std::string>& shards) const {
  CheckpointManifest manifest{
      .step = step, .settings = identity_.value().settings(), .weights = job_.program().weights};
  for (const std::string& description : shards) {
    ShardFile& shard = manifest.shards.emplace_back();
    std::istringstream(description) >> shard.bytes >> shard.checksum;
  }
  fsync(metrics_.get());
  store_.commit(manifest, job_.options.keep);
}

void OutFolder::close(Verdict& verdict) const {
  if (job_.options.eval) return;
  try {
    if (verdict.ending == Ending::finished) {
      for (const fs::path& result : stale_results_) fs::remove_all(result);
      fs::remove_all(job_.options.out / kEarlierFolder);
    } else if (earlier_ && !earlier_->restore()) {
      warn(
          fmt::format("until this run has finished, any final weights in {} are the earlier run's, whose "
                      "other files are in {}",
                      job_.options.out.string(), earlier_->folder().string()));
    }
  } catch (const fs::filesystem_error& error) {
    verdict = {Ending::stopped, fmt::format("{}error: {}\n", verdict.message, error.what())};
  }
}

void refuse_earlier_run(const fs::path& out) {
  std::error_code absent;
  if (!fs::is_directory(out, absent)) return;
  refuse_to_replace(out, {kMetricsFile});
  const bool has_metrics = fs::file_size(out / kMetricsFile, absent) > 0 && !absent;
  if (!has_metrics && !result_in(out) && CheckpointStore(out).committed_steps().empty() &&
      !fs::exists(out / kEarlierFolder, absent))
    return;
  throw UserError(fmt::format("{} holds an earlier run", out.string()),
                  "choose another --out, go on with --resume, or replace it with --overwrite");
}

std::string describe_shard(const ShardFile& shard) {
  return fmt::format("{} {}", shard.bytes, shard.checksum);
}

}  // namespace baton
