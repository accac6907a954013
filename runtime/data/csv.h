#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace baton {

struct CsvRecord {
  /// As an editor counts them, from 1.
  int line = 0;
  /// In UTF-8, without quotes and the spaces around them.
  std::vector<std::string> cells;
};

/// Calls `visit` for each record that is not empty. Finds out the encoding and the separator itself.
void read_csv(const std::filesystem::path& path, const std::function<void(const CsvRecord&)>& visit);

}  // namespace baton
