#include "driver/inspect/columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace baton {

std::string in_columns(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column)
      line += fmt::format("{:{}}", row[column], widths[column] + 2);
    std::ranges::replace_if(line, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + "\n";
  }
  return text;
}

}  // namespace baton
