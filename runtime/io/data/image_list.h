#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/data/folders.h"

namespace baton {

/// Image files. The names share one string, since there may be millions.
struct ImageList {
  std::filesystem::path folder;
  std::string names;
  std::vector<std::int64_t> name_ends;

  void add(std::string_view name);
  std::filesystem::path path_of(std::int64_t sample) const;
};

/// Whether the extension is that of a format that Baton reads.
bool names_image(const std::filesystem::path& path);

/// Finds the images that a table names: beside it, or in a folder beside it, with or without their extension.
class ImageFinder {
 public:
  /// Where nothing tells in which folder an image is meant, it takes the first if it `may_guess`.
  ImageFinder(const std::filesystem::path& table, bool may_guess);

  const std::filesystem::path& folder() const { return folder_; }
  /// From `folder`.
  std::optional<std::filesystem::path> find(const std::string& name) const;
  /// For the table's samples in turn. Once a name is both in train/ and in test/, each numbers its own
  /// images, so no later sample is looked for in the folder that lost. Throws a UserError where none wins.
  std::optional<std::filesystem::path> take(const std::string& name);

 private:
  struct Subfolder {
    std::filesystem::path name;
    DataPart part = DataPart::unnamed;
    /// How well its name goes with the table's, from 0.
    int likeness = 0;
  };

  std::optional<std::filesystem::path> find_in(const Subfolder& subfolder, std::string name) const;
  void refuse_tie(const Subfolder& own, const Subfolder& other, const std::string& name) const;

  std::filesystem::path table_;
  std::filesystem::path folder_;
  bool may_guess_;
  /// The likeliest first.
  std::vector<Subfolder> subfolders_;
};

}  // namespace baton
