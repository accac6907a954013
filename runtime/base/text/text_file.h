#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "runtime/base/file/input_file.h"

namespace baton {

inline constexpr const char* kNameTheEncoding =
    "save it in UTF-8, or name its encoding, such as --encoding cp1252 for Excel in Western Europe";

/// Is read in what its byte-order mark says, else in the encoding that is given, and else in UTF-8.
class TextFile {
 public:
  /// `help` is the remedy for bytes that are no text. Each member throws a UserError.
  TextFile(const std::filesystem::path& path, const std::string& encoding,
           std::string help = kNameTheEncoding);

  std::uint64_t size() const { return file_.size(); }
  /// `line` is in UTF-8 and lacks its end, which is LF, CR or both. `number` counts from 1.
  using Visit = std::function<void(std::string_view line, std::int64_t number)>;
  /// Refuses a line of more than `longest_mib` MiB, with `help_if_long`.
  void read_lines(std::size_t longest_mib, const std::string& help_if_long, const Visit& visit) const;
  /// All lines, each ending in LF.
  std::string read_all(std::size_t longest_mib, const std::string& help_if_long) const;

 private:
  /// Gives the text in pieces, and returns whether all bytes were text.
  bool decode(const std::function<void(std::string_view)>& take) const;

  std::string name_;
  InputFile file_;
  std::string encoding_;
  std::string help_;
  std::size_t mark_bytes_ = 0;
};

}  // namespace baton
