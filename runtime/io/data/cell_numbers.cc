#include "runtime/io/data/cell_numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/numbers.h"

namespace baton {
namespace {

void replace_all(std::string& text, std::string_view old, std::string_view replacement) {
  for (std::size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + replacement.size()))
    text.replace(at, old.size(), replacement);
}

/// Whether `separator` stands before each three digits of the whole part, and nowhere else.
bool groups_thousands(std::string_view whole, char separator) {
  if (whole.starts_with('-') || whole.starts_with('+')) whole.remove_prefix(1);
  if (whole.size() % 4 == 0 || whole.starts_with('0')) return false;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    if ((whole.size() - at) % 4 == 0 ? whole[at] != separator
                                     : std::isdigit(static_cast<unsigned char>(whole[at])) == 0)
      return false;
  }
  return true;
}

std::optional<double> number_with(char mark, std::string text) {
  constexpr std::size_t kLongestNumber = 400;
  if (text.size() > kLongestNumber) return std::nullopt;
  replace_all(text, "\u2212", "-");
  for (const char* space : {"\u00A0", "\u202F", "\u2019", "'"}) replace_all(text, space, " ");
  for (const char separator : {' ', mark == '.' ? ',' : '.'}) {
    const std::size_t last = text.rfind(separator);
    if (last == std::string::npos) continue;
    if (last > text.find(mark) ||
        !groups_thousands(std::string_view(text).substr(0, text.find(mark)), separator))
      return std::nullopt;
    std::erase(text, separator);
  }
  std::ranges::replace(text, mark, '.');
  return parse_number<double>(text);
}

}  // namespace

CellNumbers::CellNumbers(const CsvFile& file, int first_line) : file_(file) {
  file.read([&](const CsvRecord& record) {
    if (record.line < first_line) return true;
    for (const std::string& cell : record.cells) {
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const bool with_point = number_with('.', cell).has_value();
      if (with_point != number_with(',', cell).has_value()) mark_ = with_point ? '.' : ',';
    }
    return !mark_;
  });
}

std::optional<double> CellNumbers::read(const std::string& cell, int line) const {
  std::optional<double> number = mark_ == ',' ? std::nullopt : parse_number<double>(cell);
  // Where commas separate, a point is decimal.
  if (!number || (!mark_ && file_.separator() != ',')) {
    number = number_with(mark_.value_or('.'), cell);
    if (const std::optional<double> other = mark_ ? number : number_with(',', cell);
        number && other && number != other) {
      throw UserError(fmt::format("line {} of {} has '{}', which may mean {} or {}", line,
                                  file_.path().string(), cell, *number, *other),
                      "save it with commas between the cells, decimal points, and no marks for thousands");
    }
  }
  return number && std::isfinite(*number) ? number : std::nullopt;
}

}  // namespace baton
