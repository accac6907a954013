#include "runtime/app/job/run_identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <sstream>

#include "runtime/app/job/flag_table.h"
#include "runtime/app/job/model_checksums.h"
#include "runtime/base/text/json.h"
#include "runtime/io/data/batches.h"
#include "runtime/io/data/data_check.h"
#include "runtime/io/data/whole_checksum.h"

namespace baton {
namespace {

constexpr const char* kAllData = "the checksum of all of --data";
constexpr const char* kAllValidationData = "the checksum of --val-data";
constexpr const char* kScalars = "the list of the model's losses, dropout rates and factors";

/// The value that `baton compile` was given for a flag.
std::string compiled_with(const Artifact& artifact, const std::string& flag) {
  const std::string start = flag.substr(2) + " = ";
  std::istringstream lines(artifact.text(kConfigText).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return kNotGiven;
}

Settings data_settings(const Job& job) {
  const RunOptions& options = job.options;
  Settings settings = preparation_of(job.data);
  settings["--drop-last"] = options.drop_last ? "given" : kNotGiven;
  settings["--no-shuffle"] = options.no_shuffle ? "given" : kNotGiven;
  settings["--seed"] = std::to_string(job.order.seed);
  if (options.fed_batches) {
    // The data is only a sample, and the caller may have had to make room for larger batches.
    settings["the checksum of --data"] = "that of a loader";
    settings["the number of batches"] = std::to_string(*options.fed_batches);
  } else {
    settings["--batch-size"] = std::to_string(job.order.batch_size);
    settings["the number of rows"] = std::to_string(job.order.samples);
    settings["the checksum of --data"] = fmt::format("{:016x}", fingerprint(job.data, job.program()));
  }
  if (!options.validation_checksum.empty()) settings[kAllValidationData] = options.validation_checksum;
  for (const Input& input : job.program().inputs) {
    if (options.reading.truncate)
      settings[fmt::format("the length that '{}' is cut to", input.name)] =
          fmt::to_string(fmt::join(room_for_a_sample(job.data, input), "x"));
  }
  return settings;
}

/// All but --lr, --clip-norm and the length of the run, which people change on purpose.
Settings training_settings(const Job& job) {
  const OptimizerOptions optimizer = job.update_options().optimizer;
  Settings settings = {{"--optimizer", optimizer_setting(job)},
                       {"--momentum", fmt::to_string(optimizer.momentum)},
                       {"--weight-decay", fmt::to_string(optimizer.weight_decay)},
                       {"--betas", fmt::format("{},{}", optimizer.beta1, optimizer.beta2)},
                       {"--eps", fmt::to_string(optimizer.eps)}};
  const Settings flags = shared_flags(job.options);
  for (const char* flag :
       {"--seq-len", "--pad", "--random-crop", "--random-resized-crop", "--random-flip", "--no-decay",
        "--group", "--warmup", "--lr-schedule", "--decay-every", "--decay-factor"})
    settings[flag] = flags.at(flag);
  for (const char* flag : {"--loss", "--loss-output", "--ignore-index", "--label-smoothing", "--quantize"})
    settings[flag] = compiled_with(job.artifact, flag);
  return settings;
}

std::string graph_setting(const Artifact& artifact) {
  return fmt::format("the checksum of the model's graph and constants (trace {})",
                     artifact.text(kTraceConditionsText).value_or(""));
}

Settings checksums_of_data(const Job& job, const std::stop_token& stop) {
  Settings settings;
  const auto add = [&](const char* name, const Dataset& data) {
    if (const auto checksum = whole_checksum(data, job.program(), stop))
      settings[name] = fmt::format("{:016x}", *checksum);
  };
  if (!job.options.fed_batches) add(kAllData, job.data);
  if (job.validation_data && !job.options.fed_validation) add(kAllValidationData, *job.validation_data);
  return settings;
}

/// What must be alike for a weight's state to be of use, by its name.
Settings forms_of(const std::vector<Weight>& weights, bool with_roles) {
  Settings forms;
  for (const Weight& weight : weights) {
    if (weight.role == WeightRole::constant) continue;
    const char* role = weight.role == WeightRole::trained ? "a trained " : "an untrained ";
    forms[fmt::format("'{}'", weight.name)] = (with_roles ? role : "") + to_string(weight.type);
  }
  return forms;
}

void list_differences(const Settings& saved, const Settings& wanted, std::vector<std::string>& lines) {
  for (const auto& [name, value] : wanted) {
    const std::string before = saved.contains(name) ? saved.at(name) : "absent";
    if (before != value) lines.push_back(difference(name, before, value));
  }
  for (const auto& [name, value] : saved) {
    if (!wanted.contains(name)) lines.push_back(difference(name, value, "absent"));
  }
}

}  // namespace

std::string optimizer_setting(const Job& job) {
  const UpdateOptions update = job.update_options();
  if (!update.traced.empty()) return parse_json(update.traced).at("name");
  return job.options.optimizer + (update.optimizer.momentum != 0 ? " with --momentum" : "");
}

RunIdentity::RunIdentity(const Job& job) : job_(job), settings_(data_settings(job)) {
  settings_.merge(training_settings(job));
  if (const auto checksum = job.artifact.text(kGraphChecksumText)) {
    settings_[graph_setting(job.artifact)] = *checksum;
    settings_[kScalars] = job.artifact.text(kScalarsText).value_or("");
  }
  std::packaged_task<Settings(const std::stop_token&)> reading(
      std::bind_front(checksums_of_data, std::cref(job)));
  checksums_ = reading.get_future();
  reader_ = std::jthread(std::move(reading));
  checksums_.wait_for(std::chrono::seconds(5));
}

void RunIdentity::go_on_from(const Checkpoint& checkpoint) {
  constexpr std::size_t kMostShown = 8;
  Settings saved = checkpoint.manifest().settings;
  Settings wanted = settings_;
  if (saved.contains(kAllData) || saved.contains(kAllValidationData))
    wanted.merge(Settings(checksums_.get()));
  const std::string graph = graph_setting(job_.artifact);
  if (job_.options.recompiled ||
      (wanted.contains(graph) && saved.contains(graph) && saved[graph] == wanted[graph])) {
    wanted.erase(graph);
    wanted.erase(kScalars);
  }
  std::vector<std::string> lines;
  for (const auto& [name, before] : saved) {
    // Earlier releases stored fewer settings.
    if (wanted.contains(name) && wanted[name] != before)
      lines.push_back(difference(name, before, wanted[name]));
  }
  const bool with_roles = !job_.options.recompiled;
  list_differences(forms_of(checkpoint.manifest().weights, with_roles),
                   forms_of(job_.program().weights, with_roles), lines);
  if (!lines.empty()) {
    lines.resize(std::min(lines.size(), kMostShown));
    throw UserError(
        fmt::format("this run cannot go on from {}\n  {}", checkpoint.path().string(),
                    fmt::join(lines, "\n  ")),
        "make them alike, or take only the weights: `baton export`, then --init-from with another --out");
  }
  // A later start may again have that one's trace conditions, or its validation data.
  saved.merge(settings_);
  settings_ = std::move(saved);
}

Settings RunIdentity::settings() const {
  Settings settings = settings_;
  try {
    if (checksums_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      settings.merge(Settings(checksums_.get()));
  } catch (const UserError&) {
    // An image that cannot be read stops the run when its step comes, and the steps before must be saved.
    return settings;
  }
  return settings;
}

}  // namespace baton
