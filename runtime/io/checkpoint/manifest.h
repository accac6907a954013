#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

struct ShardFile {
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;

  /// Reads the whole file.
  static ShardFile of(const std::filesystem::path& path);
  bool operator==(const ShardFile&) const = default;
};

/// Among the settings of a run that numbers its classes as `--classes-as-text` does, without that flag.
inline constexpr const char* kClassesAsTextSetting = "classes sorted as text";

/// What a checkpoint holds. A folder without one is an unfinished checkpoint.
struct CheckpointManifest {
  std::int64_t step = 0;
  /// What a run must have in common with this one to go on from it, such as "--seed".
  std::map<std::string, std::string> settings;
  /// Constants are not stored.
  std::vector<Weight> weights;
  /// One for each rank that saved.
  std::vector<ShardFile> shards;
};

std::filesystem::path manifest_path(const std::filesystem::path& checkpoint);
/// Only a run on a Python loader has this file.
std::filesystem::path position_path(const std::filesystem::path& checkpoint);
std::filesystem::path shard_path(const std::filesystem::path& checkpoint, std::size_t rank);

void write_manifest(const std::filesystem::path& checkpoint, const CheckpointManifest& manifest);
/// Throws a DamagedCheckpoint, or a plain UserError for a version that this Baton does not read.
CheckpointManifest read_manifest(const std::filesystem::path& checkpoint);

}  // namespace baton
