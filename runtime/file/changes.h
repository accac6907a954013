#pragma once

#include <sys/stat.h>

#include <filesystem>

// A mapped file changes under its reader when someone writes to it. One that is replaced as a whole does not.
namespace baton {

class FileStamp {
 public:
  explicit FileStamp(std::filesystem::path path);

  /// Throws a UserError if the same file has been written to since.
  void check() const;

 private:
  std::filesystem::path path_;
  struct stat status_{};
};

/// Makes this process end with a message that names the file, if it reads where a mapped one has been cut
/// off.
void explain_bus_errors();

}  // namespace baton
