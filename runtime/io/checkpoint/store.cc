#include "runtime/io/checkpoint/store.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <regex>
#include <stdexcept>
#include <string_view>

#include "runtime/base/file/atomic_file.h"
#include "runtime/io/checkpoint/authorship.h"
#include "runtime/io/checkpoint/damaged.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kPrefix = "step-";

/// The files that have the names of a checkpoint's. The manifest is first, so that a half-removed checkpoint
/// is an unfinished one and not a damaged one.
std::vector<fs::path> files_of(const fs::path& checkpoint) {
  static const std::regex kNames(
      R"(manifest\.json|loader\.json|rank-\d+\.safetensors|\.baton-\w{8}\.partial)");
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoint, absent)) {
    if (std::regex_match(entry.path().filename().string(), kNames)) files.push_back(entry);
  }
  std::ranges::partition(files, [&](const fs::path& file) { return file == manifest_path(checkpoint); });
  return files;
}

bool looks_like_batons(const fs::path& file) {
  constexpr std::size_t kBytes = 64;
  const std::string start = start_of_file(file, kBytes);
  if (file.filename() == "manifest.json") return start.starts_with("{\n \"settings\": ");
  if (file.filename() == "loader.json")
    return start.starts_with(R"({"version": 1, "step": )") || start.starts_with(R"({"checksum":)");
  return file.extension() == ".partial" || is_safetensors_of_baton(file);
}

/// One file is enough, since the others may be damaged.
bool is_foreign(const fs::path& checkpoint) {
  std::error_code absent;
  return !fs::is_directory(checkpoint, absent) ||
         (!fs::is_empty(checkpoint, absent) && std::ranges::none_of(files_of(checkpoint), looks_like_batons));
}

void remove_checkpoint(const fs::path& checkpoint) {
  for (const fs::path& file : files_of(checkpoint)) fs::remove(file);
  std::error_code not_empty;
  fs::remove(checkpoint, not_empty);
}

}  // namespace

fs::path CheckpointStore::path_of(std::int64_t step) const {
  return folder_ / fmt::format("{}{:08}", kPrefix, step);
}

std::vector<std::int64_t> CheckpointStore::named_steps() const {
  std::vector<std::int64_t> steps;
  if (!fs::is_directory(folder_)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    std::int64_t step = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step > 0 && path_of(step) == entry.path()) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater{});
  return steps;
}

std::vector<std::int64_t> CheckpointStore::all_steps() const {
  std::vector<std::int64_t> steps = named_steps();
  std::erase_if(steps, [&](std::int64_t step) { return is_foreign(path_of(step)); });
  return steps;
}

std::vector<fs::path> CheckpointStore::files() const {
  std::vector<fs::path> files;
  for (const std::int64_t step : all_steps())
    std::ranges::move(files_of(path_of(step)), std::back_inserter(files));
  return files;
}

std::optional<fs::path> CheckpointStore::foreign_file() const {
  if (fs::exists(folder_) && !fs::is_directory(folder_)) return folder_;
  for (const std::int64_t step : named_steps()) {
    if (!fs::is_directory(path_of(step))) return path_of(step);
    if (const auto files = files_of(path_of(step)); !files.empty() && is_foreign(path_of(step)))
      return files.front();
  }
  return std::nullopt;
}

std::vector<std::int64_t> CheckpointStore::committed_steps() const {
  std::vector<std::int64_t> steps = all_steps();
  std::erase_if(steps, [&](std::int64_t step) { return !fs::exists(manifest_path(path_of(step))); });
  return steps;
}

std::optional<Checkpoint> CheckpointStore::newest_whole() const {
  const std::vector<std::int64_t> steps = committed_steps();
  for (const std::int64_t step : steps) {
    try {
      Checkpoint checkpoint(path_of(step));
      checkpoint.verify();
      if (checkpoint.manifest().step != step)
        throw DamagedCheckpoint(path_of(step), "it is of another step than its name says");
      return checkpoint;
    } catch (const DamagedCheckpoint& damage) {
      if (step == steps.back()) {
        throw UserError(fmt::format("{}\n  and there is no earlier one", damage.what()),
                        "restore it from a copy, or start again with --overwrite");
      }
      warn(fmt::format("{}; trying the one before it", damage.what()));
    }
  }
  return std::nullopt;
}

void CheckpointStore::commit(const CheckpointManifest& manifest, int keep) const {
  const fs::path path = path_of(manifest.step);
  for (std::size_t rank = 0; rank < manifest.shards.size(); ++rank) {
    std::error_code ignored;
    if (fs::file_size(shard_path(path, rank), ignored) == manifest.shards[rank].bytes) continue;
    throw std::runtime_error(
        fmt::format("rank {} wrote {}, but rank 0 does not see it\n"
                    "help: checkpoints need an --out that all hosts share",
                    rank, shard_path(path, rank).string()));
  }
  write_manifest(path, manifest);
  sync_folder(folder_);
  sync_folder(folder_.parent_path());
  const std::vector<std::int64_t> steps = committed_steps();
  if (std::ssize(steps) <= keep) return;
  for (const std::int64_t step : all_steps()) {
    if (step <= steps[keep]) remove_checkpoint(path_of(step));
  }
}

void CheckpointStore::set_aside_after(std::int64_t step) const {
  for (const std::int64_t later : all_steps()) {
    if (later <= step) break;
    if (fs::exists(manifest_path(path_of(later)))) {
      fs::path aside = path_of(later).concat(".damaged");
      while (fs::exists(aside)) aside += ".damaged";
      fs::rename(path_of(later), aside);
    } else {
      remove_checkpoint(path_of(later));
    }
  }
}

}  // namespace baton
