#include "runtime/job/out_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <sstream>

#include "runtime/error/user_error.h"
#include "runtime/file/atomic_file.h"
#include "runtime/job/run_notes.h"
#include "runtime/report/metrics_log.h"
#include "runtime/weights/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// What must be alike for a weight's state to be of use, by its name.
std::map<std::string, std::string> forms_of(const std::vector<Weight>& weights) {
  std::map<std::string, std::string> forms;
  for (const Weight& weight : weights) {
    if (weight.role == WeightRole::constant) continue;
    forms[fmt::format("'{}'", weight.name)] =
        (weight.role == WeightRole::trained ? "a trained " : "an untrained ") + to_string(weight.type);
  }
  return forms;
}

void list_differences(const std::map<std::string, std::string>& saved,
                      const std::map<std::string, std::string>& wanted, std::vector<std::string>& lines) {
  for (const auto& [name, value] : wanted) {
    const std::string before = saved.contains(name) ? saved.at(name) : "absent";
    if (before != value) lines.push_back(difference(name, before, value));
  }
  for (const auto& [name, value] : saved) {
    if (!wanted.contains(name)) lines.push_back(difference(name, value, "absent"));
  }
}

/// The trained weights of a finished run.
std::optional<fs::path> result_in(const fs::path& out) {
  std::error_code absent;
  if (fs::exists(out / kWeightsFile, absent)) return out / kWeightsFile;
  return is_written_by_baton(out / kModelFolder) ? std::optional(out / kModelFolder) : std::nullopt;
}

}  // namespace

OutFolder::OutFolder(const Job& job) : job_(job), shelf_(job.options.out) {
  const RunOptions& options = job.options;
  if (options.eval) return;
  settings_ = job.settings_to_resume();
  if (job.writes_model_folder()) check_replaceable(options.out / kModelFolder);
  lock();
  if (!options.trace.empty()) (void)AtomicFile(options.trace);
  if (options.overwrite) return;
  options.resume ? find_checkpoint() : refuse_earlier_run(options.out);
  protect_result();
}

void OutFolder::protect_result() const {
  const fs::path& out = job_.options.out;
  const std::optional<fs::path> result = result_in(out);
  if (!result) return;
  const std::string help = fmt::format("pass --init-from {} with another --out", result->string());
  if (resumed_step_ == 0)
    throw UserError(fmt::format("{} holds a finished run, and no checkpoint to go on from", out.string()),
                    help);
  if (const std::int64_t last = last_step_if_finished(out / kMetricsFile); last > job_.steps) {
    throw UserError(
        fmt::format("{} has finished at step {}, past this run's last step, {}", out.string(), last,
                    job_.steps),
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
  const std::optional<Checkpoint> checkpoint = shelf_.newest_whole();
  if (checkpoint) check_fit(*checkpoint);
  resumed_step_ = checkpoint ? checkpoint->manifest().step : 0;
}

void OutFolder::check_fit(const Checkpoint& checkpoint) const {
  constexpr std::size_t kMostShown = 8;
  const CheckpointManifest& manifest = checkpoint.manifest();
  std::vector<std::string> lines;
  for (const auto& [name, before] : manifest.settings) {
    // A checkpoint of version 1 has fewer settings.
    if (!settings_.contains(name) || settings_.at(name) == before) continue;
    const std::string line = difference(name, before, settings_.at(name));
    // Ending a run without random changes is a known recipe.
    name.starts_with("--random-") ? warn(line) : lines.push_back(line);
  }
  list_differences(forms_of(manifest.weights), forms_of(job_.program().weights), lines);
  if (!lines.empty()) {
    lines.resize(std::min(lines.size(), kMostShown));
    throw UserError(
        fmt::format("this run cannot go on from {}\n  {}", checkpoint.path().string(),
                    fmt::join(lines, "\n  ")),
        "make them alike, or take only the weights: `baton export`, then --init-from with another --out");
  }
  if (manifest.step > job_.steps) {
    throw UserError(fmt::format("{} is already at step {}, past this run's last step, {}",
                                job_.options.out.string(), manifest.step, job_.steps),
                    "--steps and --epochs count from the start of the whole run, so pass a larger number");
  }
}

void OutFolder::rewind() {
  if (job_.options.eval) return;
  if (resumed_step_ == 0) {
    shelf_.clear();
    // A run may start from the weights that it is about to replace.
    std::error_code absent;
    const auto is_given = [&](const fs::path& path) {
      return std::ranges::any_of(job_.options.init_from, [&](const fs::path& given) {
        return fs::equivalent(path, given, absent) || fs::equivalent(path, given.parent_path(), absent);
      });
    };
    for (const fs::path& weights : {job_.options.out / kWeightsFile, job_.options.out / kBestWeightsFile}) {
      if (!is_given(weights)) fs::remove(weights);
    }
    if (const fs::path model = job_.options.out / kModelFolder;
        is_written_by_baton(model) && !is_given(model))
      fs::remove_all(model);
    for (const fs::directory_entry& entry :
         fs::directory_iterator(job_.options.out / kEventsFolder, absent)) {
      if (entry.path().extension() == ".baton") fs::remove(entry);
    }
  }
  write_run_notes(job_);
  shelf_.set_aside_after(resumed_step_);
  const std::int64_t kept = bytes_up_to_step(job_.options.out / kMetricsFile, resumed_step_);
  if (ftruncate(metrics_.get(), kept) != 0) throw_system_error("cannot shorten the metrics");
}

void OutFolder::commit(std::int64_t step, const std::vector<std::string>& shares) const {
  CheckpointManifest manifest{.step = step, .settings = settings_, .weights = job_.program().weights};
  std::erase_if(manifest.weights, [](const Weight& weight) { return weight.role == WeightRole::constant; });
  for (const std::string& description : shares) {
    ShareFile& share = manifest.shares.emplace_back();
    std::istringstream(description) >> share.bytes >> share.checksum;
  }
  fsync(metrics_.get());
  shelf_.commit(manifest, job_.options.keep);
}

void refuse_earlier_run(const fs::path& out) {
  std::error_code absent;
  if (!fs::is_directory(out, absent)) return;
  const bool has_metrics = fs::file_size(out / kMetricsFile, absent) > 0 && !absent;
  if (!has_metrics && !result_in(out) && CheckpointShelf(out).committed_steps().empty()) return;
  throw UserError(fmt::format("{} holds an earlier run", out.string()),
                  "choose another --out, go on with --resume, or replace it with --overwrite");
}

std::string describe_share(const ShareFile& share) {
  return fmt::format("{} {}", share.bytes, share.checksum);
}

}  // namespace baton
