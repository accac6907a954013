#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// Image files. The names share one string, since there may be millions.
struct ImageList {
  std::filesystem::path folder;
  std::string names;
  std::vector<std::int64_t> name_ends;

  void add(std::string_view name);
  std::filesystem::path path_of(std::int64_t row) const;
};

/// Whether the extension is that of a format that Baton reads.
bool names_image(const std::filesystem::path& path);

/// Finds the images that a table names: beside it, or in a folder beside it, with or without their extension.
class ImageFinder {
 public:
  explicit ImageFinder(const std::filesystem::path& table);

  const std::filesystem::path& folder() const { return folder_; }
  /// From `folder`.
  std::optional<std::filesystem::path> find(std::string name) const;

 private:
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> subfolders_;
};

}  // namespace baton
