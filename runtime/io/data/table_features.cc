#include "runtime/io/data/table_features.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"
#include "runtime/base/text/unicode.h"
#include "runtime/io/data/table_titles.h"

namespace baton {
namespace {

using Titles = std::vector<std::string>;
using Spelling = std::string (*)(const std::string&);

std::string as_written(const std::string& title) { return title; }

/// pandas titles an untitled column when it saves the table again.
std::string loosely(const std::string& title) {
  return title.starts_with("Unnamed: ") ? "" : case_folded(title);
}

void take_known_features(TableColumns& columns, const std::vector<Claim>& claims, const DataOptions& options,
                         const std::filesystem::path& path) {
  const auto found = columns_titled(options.columns, columns.titles);
  Titles missing;
  for (std::size_t index = 0; index < found.size(); ++index) {
    const std::optional<std::size_t> column = found[index];
    if (column && claims[*column] == Claim::feature) {
      columns.features.push_back(*column);
    } else {
      missing.push_back(name_of_column(options.columns[index], index));
    }
  }
  if (missing.empty()) return;
  throw UserError(
      fmt::format("{} lacks features that the model was made for: {}", path.string(), first_few(missing)),
      "title its columns as the training data's were, and name none of those in --label-column or "
      "--ignore-column");
}

[[noreturn]] void refuse_unclear(const TableColumns& columns, std::size_t column, Heading heading,
                                 const std::filesystem::path& path) {
  const std::string name = name_of_column(columns.titles[column], column);
  const bool names_rows = heading == Heading::maybe_row_name;
  throw UserError(
      fmt::format("column {} of {}, '{}', may {}", column + 1, path.string(), name,
                  names_rows ? "name the rows, and be no feature"
                             : fmt::format("hold labels, as '{}' does", columns.titles[columns.labels[0]])),
      fmt::format("pass --ignore-column '{0}' to leave it out, or --feature-column '{0}' to train on it{1}",
                  name, names_rows ? "" : "; --label-column says which holds the labels"));
}

}  // namespace

std::vector<std::optional<std::size_t>> columns_titled(const Titles& known, const Titles& titles) {
  std::vector<std::optional<std::size_t>> found(known.size());
  if (known.empty()) return found;
  std::vector<bool> is_taken(titles.size());
  // `t` and `T` may both be features. Columns of the very same title keep their order.
  for (const Spelling spelling : {as_written, composed, loosely}) {
    std::map<std::string, std::vector<std::size_t>> free;
    for (std::size_t column = titles.size(); column-- > 0;) {
      if (!is_taken[column]) free[spelling(titles[column])].push_back(column);
    }
    for (std::size_t index = 0; index < known.size(); ++index) {
      if (found[index]) continue;
      std::vector<std::size_t>& alike = free[spelling(known[index])];
      if (alike.empty()) continue;
      found[index] = alike.back();
      is_taken[alike.back()] = true;
      alike.pop_back();
    }
  }
  return found;
}

void choose_features(TableColumns& columns, const std::vector<Claim>& claims, const DataOptions& options,
                     const std::filesystem::path& path) {
  const bool are_known = !options.columns.empty();
  const bool labels_are_named = !options.label_columns.empty();
  const bool has_x = std::ranges::count(columns.titles, "x", plain_title) > 0;
  if (are_known) take_known_features(columns, claims, options, path);
  Titles unknown;
  for (std::size_t column = 0; column < columns.titles.size(); ++column) {
    const std::string& title = columns.titles[column];
    if (claims[column] == Claim::feature && !are_known) columns.features.push_back(column);
    if (claims[column] != Claim::none) continue;
    const Heading heading = has_x && plain_title(title) == "y" ? Heading::feature : heading_of(title, column);
    const bool is_rival = !labels_are_named && (heading == Heading::label || heading == Heading::maybe_label);
    if (heading == Heading::feature) {
      are_known ? unknown.push_back(title) : columns.features.push_back(column);
    } else if (is_rival || (!are_known && heading != Heading::row_name && heading != Heading::label)) {
      refuse_unclear(columns, column, heading, path);
    }
  }
  if (unknown.empty()) return;
  throw UserError(
      fmt::format("{} has columns that the model was not made for: {}", path.string(), first_few(unknown)),
      "leave each out with --ignore-column, or name it in --label-column if it holds the labels");
}

}  // namespace baton
