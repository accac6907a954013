#pragma once

#include <filesystem>

#include "runtime/base/file/changes.h"
#include "runtime/io/data/array.h"
#include "runtime/io/data/options.h"

namespace baton {

/// Remedies that several readers give.
inline constexpr const char* kOneSampleEach =
    "give every array one entry for each sample, along its first axis";
inline constexpr const char* kOneDataSet = "keep only shards of one data set in the folder";

struct Source {
  Arrays arrays;
  /// The name of each label, where the data gives its labels as words.
  std::vector<std::string> classes;
  /// The titles of a table's features.
  std::vector<std::string> columns;
  std::vector<std::string> warnings;
  /// Arrays that cannot be trained on, and why not. A file may hold them beside the data.
  std::map<std::string, UserError> unusable;
  /// Set if the records hold text, which a model may have been meant to get as token ids.
  std::optional<UserError> untokenized;
  /// Those that are read for as long as the arrays are.
  std::vector<FileStamp> files;
};

/// Tells the kind of data from the file's name or the folder's contents.
Source open_source(const std::filesystem::path& path, const DataOptions& options);

}  // namespace baton
