#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/file/descriptor.h"

namespace baton {

/// A file that appears under its name whole, or not at all. Until `commit`, an earlier file stays as it is.
class AtomicFile {
 public:
  /// Throws a UserError if the file cannot be made.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  /// Does not change where `append` goes on.
  void write_at(std::uint64_t offset, std::string_view bytes);
  /// Syncs the contents and puts the file in place.
  void commit();
  /// Does not wait for the disk: for a file that can be made again, and whose checksums show any damage.
  void commit_unsynced();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  bool draft_exists_ = false;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Throws a UserError if writing `output` would replace one of `inputs`.
void check_distinct(const std::filesystem::path& output, const std::vector<std::filesystem::path>& inputs);

/// The file appears whole or not at all.
void write_text_file(const std::filesystem::path& path, const std::string& text);

/// Makes the names in a folder last through a crash, where the file system allows.
void sync_folder(const std::filesystem::path& folder);

}  // namespace baton
