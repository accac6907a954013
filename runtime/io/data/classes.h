#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/data/options.h"

namespace baton {

struct Numbering {
  /// Of each of the names.
  std::vector<std::int64_t> numbers;
  /// The name of each number. Empty where the names are the numbers.
  std::vector<std::string> classes;
};

bool are_numbers(const std::vector<std::string>& names);

/// Each class once, in order: by value if all are whole numbers. Folders `A` and `a` are two classes, as in a
/// set of letters, but the same words in a table are one.
std::vector<std::string> classes_of_folders(const std::vector<std::string>& names);
std::vector<std::string> classes_of_words(const std::vector<std::string>& names);

/// The numbering that these names have to keep, if any: see DataOptions.
std::optional<std::vector<std::string>> known_classes(const std::vector<std::string>& names,
                                                      const DataOptions& options);

/// Numbers the names as `known` does, and else as `own`. Where `known` is empty, names that are numbers stand
/// for themselves. Throws a UserError that names `source` for an unknown class.
Numbering number_classes(const std::vector<std::string>& names,
                         const std::optional<std::vector<std::string>>& known, std::vector<std::string> own,
                         const std::filesystem::path& source);

}  // namespace baton
