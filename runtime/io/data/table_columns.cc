#include "runtime/io/data/table_columns.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"
#include "runtime/base/names/numbers.h"
#include "runtime/io/data/table_features.h"
#include "runtime/io/data/table_titles.h"

namespace baton {
namespace {

using Cells = std::vector<std::string>;

constexpr const char* kForm =
    "give it a header such as `file,label` or `label,height,weight`, or pass --label-column";

Cells plain_titles(Cells cells) {
  for (std::string& cell : cells) cell = plain_title(std::move(cell));
  return cells;
}

struct Top {
  Cells header;
  CsvRecord first;
};

/// The header has a title that Baton knows, or else stands right above the first image.
Top read_top(const CsvFile& file, const DataOptions& options) {
  constexpr int kMostTitleLines = 100;
  Cells known = plain_titles(options.label_columns);
  known.insert(known.end(), label_titles().begin(), label_titles().end());
  known.insert(known.end(), file_titles().begin(), file_titles().end());
  Top top;
  bool has_known_title = false;
  int seen = 0;
  file.read([&](const CsvRecord& record) {
    if (has_known_title || std::ranges::any_of(record.cells, names_image)) {
      top.first = record;
      return false;
    }
    has_known_title = record.cells.size() > 1 &&
                      std::ranges::find_first_of(known, plain_titles(record.cells)) != known.end();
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

class Header {
 public:
  Header(const Cells& titles, const std::filesystem::path& path) : claims(titles.size()), path_(path) {
    for (std::size_t column = 0; column < titles.size(); ++column)
      names_.push_back(name_of_column(titles[column], column));
    plain_ = plain_titles(names_);
  }

  /// The first unclaimed column that has one of these plain titles.
  std::optional<std::size_t> titled(const Cells& titles) const {
    for (const std::string& title : titles) {
      for (std::size_t column = 0; column < plain_.size(); ++column) {
        if (claims[column] == Claim::none && plain_[column] == title) return column;
      }
    }
    return std::nullopt;
  }

  /// Returns the columns that a flag names. Of two with one title, it names the last that is unclaimed.
  std::vector<std::size_t> claim(std::string_view flag, const Cells& titles, Claim role, bool must_exist) {
    std::vector<std::size_t> columns;
    for (const std::string& title : titles) {
      std::optional<std::size_t> column = titled({plain_title(title)});
      for (std::size_t other = 0; other < names_.size(); ++other) {
        if (claims[other] == Claim::none && names_[other] == title) column = other;
      }
      if (column) {
        claims[columns.emplace_back(*column)] = role;
      } else if (must_exist) {
        throw UserError(fmt::format("{} '{}' names no column of {}", flag, title, path_.string()),
                        names_.empty() ? "give the file a header"
                                       : fmt::format("did you mean {}? Name each column only once",
                                                     nearest_name(title, names_)));
      }
    }
    return columns;
  }

  /// Those that nothing claims, without pandas' index.
  std::vector<std::size_t> unclaimed() const {
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < plain_.size(); ++column) {
      if (claims[column] == Claim::none && !plain_[column].starts_with("unnamed:0"))
        columns.push_back(column);
    }
    return columns;
  }

  std::vector<Claim> claims;

 private:
  const std::filesystem::path& path_;
  Cells names_;
  Cells plain_;
};

std::optional<std::size_t> image_column(const Top& top, const Header& header, const ImageFinder& images,
                                        bool has_labels) {
  const Cells& cells = top.first.cells;
  const std::vector<std::size_t> others = header.unclaimed();
  const bool has_features = std::ranges::count(header.claims, Claim::feature) > 0;
  const bool is_alone = has_labels && others.size() == 1 && !has_features;
  std::optional<std::size_t> column = header.titled(file_titles());
  const bool has_file_title = column.has_value();
  if (!column && is_alone) column = others[0];
  const std::string name = column && *column < cells.size() ? cells[*column] : "";
  if (names_image(name) || (!name.empty() && images.find(name))) return column;
  if (const auto named = std::ranges::find_if(cells, names_image); named != cells.end())
    return named - cells.begin();
  // The image is missing, unless this names a row of numbers.
  const bool names_row = parse_number<double>(name) || (has_labels && column == header.titled({"id"}));
  return has_file_title && (is_alone || top.header.size() == 2 || !names_row) ? column : std::nullopt;
}

/// Beside the images, all other columns are labels.
void guess_labels(TableColumns& columns, const Top& top, const Header& header) {
  if (!top.header.empty()) columns.labels = header.unclaimed();
  if (top.header.empty() && top.first.cells.size() <= 2) columns.labels = {0, 1};
  std::erase(columns.labels, columns.image);
  columns.labels_are_guessed = columns.labels.size() > 1;
}

}  // namespace

TableColumns find_columns(const CsvFile& file, const ImageFinder& images, const DataOptions& options) {
  const Top top = read_top(file, options);
  Header header(top.header, file.path());
  TableColumns columns{.first_line = top.first.line, .titles = top.header};
  columns.labels = header.claim("--label-column", options.label_columns, Claim::label, true);
  // Other data need not have the columns that the training data had to spare.
  const bool is_first_data = options.columns.empty() && !options.classes;
  header.claim("--ignore-column", options.ignored_columns, Claim::ignored, is_first_data);
  if (options.columns.empty())
    header.claim("--feature-column", options.feature_columns, Claim::feature, is_first_data);
  for (const std::optional<std::size_t> column : columns_titled(options.columns, top.header)) {
    if (column && header.claims[*column] == Claim::none) header.claims[*column] = Claim::feature;
  }
  if (const auto label = header.titled(label_titles()); label && columns.labels.empty())
    header.claims[columns.labels.emplace_back(*label)] = Claim::label;
  columns.image = image_column(top, header, images, !columns.labels.empty());
  if (columns.image && columns.labels.empty()) guess_labels(columns, top, header);
  if (columns.labels.empty())
    throw UserError(fmt::format("cannot tell which column of {} holds the labels", file.path().string()),
                    kForm);
  if (columns.image) return columns;
  choose_features(columns, header.claims, options, file.path());
  if (columns.features.empty())
    throw UserError(fmt::format("{} has no column of features or of images", file.path().string()), kForm);
  return columns;
}

}  // namespace baton
