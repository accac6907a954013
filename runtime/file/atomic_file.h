#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "runtime/file/descriptor.h"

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
  void replace_start(std::string_view bytes);
  /// Syncs the contents and puts the file in place.
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  bool draft_exists_ = false;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Makes the names in a folder last through a crash, where the file system allows.
void sync_folder(const std::filesystem::path& folder);

}  // namespace baton
