#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "runtime/base/file/changes.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {

inline constexpr const char* kIndexFile = "model.safetensors.index.json";
/// A key of the metadata: the file leaves out the weights that training did not change.
inline constexpr const char* kOnlyTrained = "baton.only_trained";
/// Another: those came from `--init-from`, so the model file's own cannot stand in for them.
inline constexpr const char* kNeedsBase = "baton.needs_base";

/// Another: JSON with the tensors that lie end to end in each weight that a folder has under other names.
inline constexpr const char* kStoredNames = "baton.stored_names";

/// A path of `--init-from` with this ending holds no weights, but renames the tensors of the next path.
inline constexpr const char* kNamesEnding = ".names.json";
/// By a tensor's name in its file.
using NewNames = std::map<std::string, std::string>;
NewNames read_new_names(const std::filesystem::path& file);

/// Empty if it is too long.
std::string read_json_text(const std::filesystem::path& path);

/// One safetensors file, the shards of an index, or a folder with either.
struct WeightFiles {
  /// Reads only the headers. Throws a UserError.
  explicit WeightFiles(const std::filesystem::path& given);

  struct Entry {
    MappedTensor tensor;
    /// Its file, from the folder of the index.
    std::string shard;
  };

  std::filesystem::path path;
  /// Whether `path` is a folder with a config.json.
  bool is_model_folder = false;
  /// Those of such a folder when it was opened, so that one which goes later is missed.
  std::set<std::filesystem::path> companions;
  bool has_index = false;
  std::map<std::string, Entry> entries;
  Metadata metadata;
  std::vector<FileStamp> stamps;
};

}  // namespace baton
