#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace baton {

struct CsvRecord {
  /// As an editor counts them, from 1.
  int line = 0;
  /// In UTF-8, without quotes and the spaces around them, and without the empty cells at the end.
  std::vector<std::string> cells;
};

/// A file of values that commas, semicolons or tabs separate.
class CsvFile {
 public:
  CsvFile(const std::filesystem::path& path, const std::string& encoding);

  const std::filesystem::path& path() const { return path_; }
  char separator() const { return separator_; }
  /// Calls `visit` for each record that is not empty, until that returns false.
  void read(const std::function<bool(const CsvRecord&)>& visit) const;

 private:
  std::filesystem::path path_;
  std::string text_;
  char separator_;
};

}  // namespace baton
