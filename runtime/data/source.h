#pragma once

#include <filesystem>

#include "runtime/data/array.h"
#include "runtime/data/options.h"

namespace baton {

struct Source {
  Arrays arrays;
  /// The name of each label, where the data gives its labels as words.
  std::vector<std::string> classes;
};

/// Tells the kind of data from the file's name or the folder's contents. Words are numbered as `classes`
/// numbers them, unless that is empty.
Source open_source(const std::filesystem::path& path, const DataOptions& options,
                   const std::vector<std::string>& classes);

}  // namespace baton
