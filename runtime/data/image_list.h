#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace baton {

/// Image files and their labels. The names share one string, since there may be millions.
struct ImageList {
  std::filesystem::path folder;
  std::string names;
  std::vector<std::int64_t> name_ends;
  std::vector<std::int64_t> labels;
  /// The name of each label; empty where the labels were given as numbers.
  std::vector<std::string> classes;

  void add(std::string_view name, std::int64_t label);
  std::filesystem::path path_of(std::int64_t row) const;
};

// Both number the labels as `classes` does. If that is empty, they do so in the order of the names.

/// Each subfolder is a class.
ImageList list_subfolders(const std::filesystem::path& folder, const std::vector<std::string>& classes);
/// Each record names a file, beside the CSV file or in a folder next to it, and its label.
ImageList list_from_csv(const std::filesystem::path& csv, const std::vector<std::string>& classes);

/// The entries of a folder in order, without the hidden ones that operating systems leave.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);
std::string lower_case_extension(const std::filesystem::path& path);

}  // namespace baton
