#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "runtime/base/file/descriptor.h"

namespace baton {

/// A regular file that is open for reading. It stays readable if its name is removed or reused.
class InputFile {
 public:
  /// `help` is the remedy in the UserError for a file that cannot be opened.
  InputFile(const std::filesystem::path& path, const std::string& help);

  std::uint64_t size() const { return size_; }
  bool contains(std::uint64_t offset, std::uint64_t bytes) const {
    return offset <= size_ && bytes <= size_ - offset;
  }
  void read(std::uint64_t offset, std::span<char> into) const;
  /// The XXH3-64 of the whole file. Nothing once `stop` is requested.
  std::optional<std::uint64_t> checksum(const std::stop_token& stop = {}) const;
  /// The whole file, which must not be empty. The mapping may outlive this object.
  std::shared_ptr<const char> map() const;

 private:
  std::string name_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace baton
