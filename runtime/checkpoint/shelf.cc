#include "runtime/checkpoint/shelf.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string_view>

#include "runtime/checkpoint/damaged.h"
#include "runtime/file/atomic_file.h"

namespace baton {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";

fs::path CheckpointShelf::path_of(std::int64_t step) const {
  return folder_ / fmt::format("{}{:08}", kPrefix, step);
}

std::vector<std::int64_t> CheckpointShelf::all_steps() const {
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

std::vector<std::int64_t> CheckpointShelf::committed_steps() const {
  std::vector<std::int64_t> steps = all_steps();
  std::erase_if(steps, [&](std::int64_t step) { return !fs::exists(manifest_path(path_of(step))); });
  return steps;
}

std::optional<Checkpoint> CheckpointShelf::newest_whole() const {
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

void CheckpointShelf::commit(const CheckpointManifest& manifest, int keep) const {
  const fs::path path = path_of(manifest.step);
  for (std::size_t rank = 0; rank < manifest.shares.size(); ++rank) {
    std::error_code ignored;
    if (fs::file_size(share_path(path, rank), ignored) == manifest.shares[rank].bytes) continue;
    throw std::runtime_error(
        fmt::format("rank {} wrote {}, but rank 0 does not see it\n"
                    "help: checkpoints need an --out that all hosts share",
                    rank, share_path(path, rank).string()));
  }
  write_manifest(path, manifest);
  sync_folder(folder_);
  sync_folder(folder_.parent_path());
  const std::vector<std::int64_t> steps = committed_steps();
  if (std::ssize(steps) <= keep) return;
  for (const std::int64_t step : all_steps()) {
    if (step <= steps[keep]) remove(step);
  }
}

void CheckpointShelf::set_aside_after(std::int64_t step) const {
  for (const std::int64_t later : all_steps()) {
    if (later <= step) break;
    if (fs::exists(manifest_path(path_of(later)))) {
      const fs::path aside = path_of(later).concat(".damaged");
      fs::remove_all(aside);
      fs::rename(path_of(later), aside);
    } else {
      remove(later);
    }
  }
}

void CheckpointShelf::clear() const {
  for (const std::int64_t step : all_steps()) remove(step);
}

// The manifest goes first, so that a half-removed checkpoint is an unfinished one and not a damaged one.
void CheckpointShelf::remove(std::int64_t step) const {
  fs::remove(manifest_path(path_of(step)));
  fs::remove_all(path_of(step));
}

}  // namespace baton
