#include "runtime/io/data/csv.h"

#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/text_file.h"

namespace baton {
namespace {

constexpr const char* kSaveAsArrays = "save a table of this size as arrays, in .npy or .safetensors files";
constexpr std::size_t kLongestRecordMib = 32;

/// Each line ends in LF, so only an open quote can leave a record unfinished.
std::string text_of(const std::filesystem::path& path, const std::string& encoding) {
  constexpr std::uint64_t kLargestFile = std::uint64_t{1} << 32;
  const TextFile file(path, encoding);
  if (file.size() > kLargestFile) throw UserError(path.string() + " is larger than 4 GiB", kSaveAsArrays);
  return file.read_all(kLongestRecordMib, kSaveAsArrays);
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

/// People type a space after a comma, and a quote only counts at the very start of a cell.
void drop_spaces_before_quotes(std::string& text) {
  std::size_t kept = 0;
  for (const char letter : text) {
    if (letter == '"') {
      const std::size_t start = std::string_view(text).substr(0, kept).find_last_not_of(' ') + 1;
      if (start == 0 || std::string_view(",;\t\n").find(text[start - 1]) != std::string_view::npos)
        kept = start;
    }
    text[kept++] = letter;
  }
  text.resize(kept);
}

/// Parses the record at the start of `text`, and returns its bytes. Nothing if it never ends.
/// Each gets a parser of its own, since titles and trailing separators make records differ in length.
std::optional<std::string_view> parse_record(std::string_view text, char separator,
                                             std::vector<std::string>& cells) {
  arrow::csv::ParseOptions options;
  options.delimiter = separator;
  options.ignore_empty_lines = false;
  // The parser makes room for all that it is shown.
  for (std::size_t shown = text.find('\n') + 2; shown <= (2 * kLongestRecordMib) << 20; shown *= 2) {
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, /*num_cols=*/-1, /*first_row=*/-1,
                                   /*max_num_rows=*/1);
    std::uint32_t used = 0;
    if (!parser.Parse(text.substr(0, shown), &used).ok() || used == shown) {
      if (shown > text.size()) break;
      continue;
    }
    cells.clear();
    const arrow::Status status =
        parser.VisitLastRow([&](const std::uint8_t* start, std::uint32_t size, bool /*quoted*/) {
          cells.push_back(trimmed({reinterpret_cast<const char*>(start), size}));
          return arrow::Status::OK();
        });
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (status.ok()) return text.substr(0, used);
  }
  return std::nullopt;
}

/// Returns the line of a quote that is never closed, or 0.
int split(std::string_view text, char separator, const std::function<bool(const CsvRecord&)>& visit) {
  for (CsvRecord record{.line = 1}; !text.empty();) {
    const std::optional<std::string_view> bytes = parse_record(text, separator, record.cells);
    if (!bytes) return record.line;
    if (!record.cells.empty() && !visit(record)) break;
    record.line += static_cast<int>(std::ranges::count(*bytes, '\n'));
    text.remove_prefix(bytes->size());
  }
  return 0;
}

/// The one that gives the most records an equal number of cells. Commas also stand within cells, so they come
/// last.
char separator_of(std::string_view text) {
  constexpr int kSampledRecords = 200;
  return std::ranges::max(std::string_view("\t;,"), {}, [&](char separator) {
    std::map<std::size_t, int> records_by_cells;
    int most = 0;
    int seen = 0;
    split(text, separator, [&](const CsvRecord& record) {
      if (record.cells.size() > 1) most = std::max(most, ++records_by_cells[record.cells.size()]);
      return ++seen < kSampledRecords;
    });
    return most;
  });
}

}  // namespace

CsvFile::CsvFile(const std::filesystem::path& path, const std::string& encoding)
    : path_(path), text_(text_of(path, encoding)) {
  drop_spaces_before_quotes(text_);
  separator_ = separator_of(text_);
}

void CsvFile::read(const std::function<bool(const CsvRecord&)>& visit) const {
  constexpr std::size_t kMostCells = 1 << 20;
  const auto visit_checked = [&](const CsvRecord& record) {
    if (record.cells.size() <= kMostCells) return visit(record);
    throw UserError(
        fmt::format("line {} of {} has more than {} cells", record.line, path_.string(), kMostCells),
        kSaveAsArrays);
  };
  if (const int line = split(text_, separator_, visit_checked)) {
    throw UserError(fmt::format("line {} of {} opens a quote that is never closed", line, path_.string()),
                    "save it again as CSV");
  }
}

}  // namespace baton
