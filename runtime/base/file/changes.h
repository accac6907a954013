#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

// A mapped file changes under its reader when someone writes to it. One that is replaced as a whole does not.
namespace baton {

class FileStamp {
 public:
  explicit FileStamp(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::int64_t bytes() const { return status_.st_size; }
  /// Whether the same file has been written to or touched since.
  bool is_outdated() const;
  /// Whether a write that had begun by the stamp's time may still have been under way.
  bool is_recent() const;

 private:
  std::filesystem::path path_;
  struct stat status_{};
};

/// Tells a write to some files from a `touch`, by their checksums. Large files are read in the background.
class FileWatch {
 public:
  explicit FileWatch(const std::vector<FileStamp>& stamps);

  /// Throws a UserError unless the files are known to hold what they did, and no mapped file was cut off.
  void check();

 private:
  struct File {
    FileStamp stamp;
    std::optional<std::uint64_t> checksum;
  };

  void take_checksum(File& file, const std::stop_token& stop);

  std::vector<File> files_;
  std::mutex mutex_;
  std::jthread reader_;
};

/// From now on, this process reads zeros where a mapped file has been cut off, and FileWatch::check throws.
void survive_cut_files();

/// Makes this process end with a message that names the file, if it reads where a mapped one has been cut
/// off, or writes to one that its disk has no room for.
void explain_bus_errors();

}  // namespace baton
