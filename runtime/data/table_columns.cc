#include "runtime/data/table_columns.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/data/folders.h"
#include "runtime/error/user_error.h"
#include "runtime/names/names.h"
#include "runtime/names/numbers.h"

namespace baton {
namespace {

using Cells = std::vector<std::string>;

// An earlier title wins.
const Cells kLabelTitles = {"label",  "labels",   "class", "classname", "classid",
                            "target", "category", "y",     "tags",      "score"};
const Cells kFileTitles = {"file",      "filename",  "path",  "filepath", "image", "imageid",
                           "imagename", "imagepath", "fname", "img",      "id",    "idcode"};
constexpr const char* kForm =
    "give it a header such as `file,label` or `label,height,weight`, or pass --label-column";

std::optional<std::size_t> titled(const Cells& cells, const Cells& titles) {
  for (const std::string& title : titles) {
    const auto found = std::ranges::find(cells, plain_title(title), plain_title);
    if (found != cells.end()) return found - cells.begin();
  }
  return std::nullopt;
}

struct Top {
  Cells header;
  CsvRecord first;
};

/// The header has a title that Baton knows, or else stands right above the first image.
Top read_top(const CsvFile& file, const Cells& label_titles) {
  constexpr int kMostTitleLines = 100;
  Top top;
  bool has_known_title = false;
  int seen = 0;
  file.read([&](const CsvRecord& record) {
    if (has_known_title || std::ranges::any_of(record.cells, names_image)) {
      top.first = record;
      return false;
    }
    has_known_title =
        record.cells.size() > 1 && (titled(record.cells, label_titles) || titled(record.cells, kFileTitles));
    top.header = record.cells;
    return ++seen < kMostTitleLines;
  });
  if (top.first.cells.empty())
    throw UserError(fmt::format("{} has no {}", file.path().string(),
                                has_known_title ? "rows below its header"
                                                : "column that is titled as labels or as files"),
                    kForm);
  if (!has_known_title && top.header.size() < top.first.cells.size()) top.header.clear();
  return top;
}

std::optional<std::size_t> image_column(const Top& top, const ImageFinder& images,
                                        std::optional<std::size_t> label) {
  const Cells& cells = top.first.cells;
  std::optional<std::size_t> column = titled(top.header, kFileTitles);
  const bool has_file_title = column.has_value();
  if (!column && top.header.size() == 2 && label) column = 1 - *label;
  const std::string name = column && *column < cells.size() ? cells[*column] : "";
  if (names_image(name) || (!name.empty() && images.find(name))) return column;
  if (const auto named = std::ranges::find_if(cells, names_image); named != cells.end())
    return named - cells.begin();
  // The image is missing, unless this is a row number among other numbers.
  return has_file_title && (top.header.size() == 2 || !parse_number<double>(name)) ? column : std::nullopt;
}

void choose_features(TableColumns& columns, const std::filesystem::path& path) {
  static const Cells no_features = {"", "id", "index", "unnamed:0", "label", "labels", "target"};
  for (std::size_t column = 0; column < columns.titles.size(); ++column) {
    if (std::ranges::count(columns.labels, column) > 0) continue;
    columns.features.push_back(column);
    if (std::ranges::count(no_features, plain_title(columns.titles[column])) == 0) continue;
    columns.warnings.push_back(fmt::format(
        "column {} of {}, titled '{}', is given to the model as a feature; remove it if it is none",
        column + 1, path.string(), columns.titles[column]));
  }
}

}  // namespace

std::string plain_title(std::string title) {
  std::erase_if(title, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return lower_case(std::move(title));
}

TableColumns find_columns(const CsvFile& file, const ImageFinder& images, const DataOptions& options) {
  Cells label_titles = options.label_columns;
  label_titles.insert(label_titles.end(), kLabelTitles.begin(), kLabelTitles.end());
  const Top top = read_top(file, label_titles);
  const std::optional<std::size_t> label = titled(top.header, label_titles);
  TableColumns columns{
      .first_line = top.first.line, .titles = top.header, .image = image_column(top, images, label)};
  for (const std::string& title : options.label_columns) {
    const std::optional<std::size_t> column = titled(top.header, {title});
    if (!column) {
      throw UserError(fmt::format("--label-column '{}' names no column of {}", title, file.path().string()),
                      top.header.empty() ? "give the file a header"
                                         : fmt::format("did you mean {}?", nearest_name(title, top.header)));
    }
    columns.labels.push_back(*column);
  }
  if (columns.labels.empty() && label) columns.labels = {*label};
  if (columns.labels.empty() && columns.image) {
    const std::size_t width =
        top.header.empty() ? std::max<std::size_t>(2, top.first.cells.size()) : top.header.size();
    for (std::size_t column = 0; column < width && (width == 2 || !top.header.empty()); ++column) {
      if (column != columns.image) columns.labels.push_back(column);
    }
    columns.labels_are_guessed = columns.labels.size() > 1;
  }
  if (!columns.image) choose_features(columns, file.path());
  if (columns.labels.empty() || (!columns.image && columns.features.empty()))
    throw UserError(fmt::format("cannot tell which column of {} holds the labels", file.path().string()),
                    kForm);
  return columns;
}

}  // namespace baton
