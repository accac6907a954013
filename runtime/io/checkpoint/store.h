#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "runtime/io/checkpoint/checkpoint.h"

namespace baton {

/// The checkpoints of one run: a folder for each step, in `checkpoints/` under its `--out`. Whatever else is
/// there stays as it is.
class CheckpointStore {
 public:
  explicit CheckpointStore(const std::filesystem::path& out) : folder_(out / "checkpoints") {}

  std::filesystem::path path_of(std::int64_t step) const;
  /// The steps that have a manifest, newest first.
  std::vector<std::int64_t> committed_steps() const;
  /// The newest whose checksums hold. Each damaged one before it is reported on standard error.
  /// Throws if there are checkpoints and all are damaged.
  std::optional<Checkpoint> newest_whole() const;

  /// Makes a step count whose shards are all on disk, and then removes all but the newest `keep`.
  void commit(const CheckpointManifest& manifest, int keep) const;
  /// Clears the way for a run that goes on after `step`. Later checkpoints that are unfinished are removed,
  /// and those that are committed, and so must be damaged, are renamed.
  void set_aside_after(std::int64_t step) const;
  /// Those with a checkpoint, finished or not, newest first.
  std::vector<std::int64_t> all_steps() const;
  /// Of all checkpoints, each manifest before its shards.
  std::vector<std::filesystem::path> files() const;
  /// A file of another program's that a checkpoint could replace.
  std::optional<std::filesystem::path> foreign_file() const;

 private:
  /// Whoever wrote them.
  std::vector<std::int64_t> named_steps() const;

  std::filesystem::path folder_;
};

}  // namespace baton
