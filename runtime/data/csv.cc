#include "runtime/data/csv.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <map>
#include <optional>

#include "runtime/error/user_error.h"
#include "runtime/file/input_file.h"

namespace baton {
namespace {

constexpr const char* kSaveAgain = "save it again as CSV in UTF-8";

std::optional<std::string> to_utf8(std::string bytes, const char* encoding) {
  constexpr std::size_t kMostGrowth = 3;
  const std::unique_ptr<void, decltype(&iconv_close)> converter(iconv_open("UTF-8", encoding), iconv_close);
  std::string text(bytes.size() * kMostGrowth, '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  text.resize(text.size() - room);
  return unread == 0 ? std::optional(std::move(text)) : std::nullopt;
}

std::string text_of(const std::filesystem::path& path) {
  constexpr std::uint64_t kLargestFile = std::uint64_t{1} << 32;
  const InputFile file(path, "check the path");
  if (file.size() > kLargestFile)
    throw UserError(path.string() + " is larger than 4 GiB", "list only file names and labels in it");
  std::string bytes(file.size(), '\0');
  file.read(0, bytes);
  const bool wide = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::optional<std::string> text = to_utf8(bytes, wide ? "UTF-16" : "UTF-8");
  if (!text && !wide) text = to_utf8(bytes, "WINDOWS-1252");
  if (!text || text->find('\0') != std::string::npos)
    throw UserError(path.string() + " is no text file", kSaveAgain);
  return text->starts_with("\xEF\xBB\xBF") ? text->substr(3) : *text;
}

std::string trimmed(std::string_view cell) {
  for (bool shrunk = true; shrunk;) {
    const std::size_t before = cell.size();
    for (const std::string_view space : {" ", "\t", "\x1A", "\xC2\xA0"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
    shrunk = cell.size() < before;
  }
  return std::string(cell);
}

/// Returns the line of a quote that is never closed, or 0.
int split(std::string_view text, char separator, const std::function<void(const CsvRecord&)>& visit) {
  CsvRecord record{.line = 1};
  std::string cell;
  bool quoted = false;
  for (std::size_t at = 0, line = 1; at <= text.size(); ++at) {
    const char next = at < text.size() ? text[at] : '\n';
    if (text.substr(at).starts_with("\r\n")) continue;
    const bool ends_line = next == '\n' || next == '\r';
    line += ends_line ? 1 : 0;
    if (quoted && text.substr(at).starts_with("\"\"")) {
      cell += text[at++];
    } else if (next == '"' && (quoted || trimmed(cell).empty())) {
      quoted = !quoted;
    } else if (quoted || (next != separator && !ends_line)) {
      cell += next;
    } else {
      record.cells.push_back(trimmed(std::exchange(cell, {})));
      if (!ends_line) continue;
      while (!record.cells.empty() && record.cells.back().empty()) record.cells.pop_back();
      if (!record.cells.empty()) visit(record);
      record = {.line = static_cast<int>(line)};
    }
  }
  return quoted ? record.line : 0;
}

/// The one that gives the most records an equal number of cells. Commas also stand within cells, so they come
/// last.
char separator_of(std::string_view text) {
  constexpr std::size_t kSampleBytes = 1 << 16;
  return std::ranges::max(std::string_view("\t;,"), {}, [&](char separator) {
    std::map<std::size_t, int> records_by_cells;
    int most = 0;
    split(text.substr(0, kSampleBytes), separator, [&](const CsvRecord& record) {
      if (record.cells.size() > 1) most = std::max(most, ++records_by_cells[record.cells.size()]);
    });
    return most;
  });
}

}  // namespace

void read_csv(const std::filesystem::path& path, const std::function<void(const CsvRecord&)>& visit) {
  const std::string text = text_of(path);
  if (const int line = split(text, separator_of(text), visit)) {
    throw UserError(fmt::format("line {} of {} opens a quote that is never closed", line, path.string()),
                    kSaveAgain);
  }
}

}  // namespace baton
