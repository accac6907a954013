#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baton {

struct Numbering {
  /// Of each of the names.
  std::vector<std::int64_t> numbers;
  /// The name of each number. Empty where the names are the numbers.
  std::vector<std::string> classes;
};

/// Numbers the names of classes as `known` does: see DataOptions::classes. Without it they are numbered in
/// order, by value if all are whole numbers. Throws a UserError that names `source` for an unknown class.
Numbering number_classes(const std::vector<std::string>& names,
                         const std::optional<std::vector<std::string>>& known,
                         const std::filesystem::path& source);

}  // namespace baton
