#include "runtime/io/data/table_titles.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "runtime/base/text/unicode.h"

namespace baton {

std::string plain_title(std::string title) {
  std::erase_if(title, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return case_folded(title);
}

const std::vector<std::string>& label_titles() {
  static const std::vector<std::string> titles = {"label",  "labels",   "class", "classname", "classid",
                                                  "target", "category", "y",     "tags",      "score"};
  return titles;
}

const std::vector<std::string>& file_titles() {
  static const std::vector<std::string> titles = {"file",  "filename", "path",      "filepath",
                                                  "image", "imageid",  "imagename", "imagepath",
                                                  "fname", "img",      "id",        "idcode"};
  return titles;
}

Heading heading_of(const std::string& title, std::size_t column) {
  // std::regex recurses for each letter.
  constexpr std::size_t kLongestTelling = 100;
  static const std::regex row_name(R"(unnamed:0(\.\d+)?|id|row(id|names?|number)|indexlevel\d)");
  static const std::regex maybe_row_name(R"(unnamed:.*|index|idx|level0|uu?id|idcode|#)");
  static const std::regex names_an_id(R"(.*([ _.-][iI][dD]|[a-z]I[dD])|[iI][dD][ _.-].*)");
  static const std::regex copy_of_label(
      R"((labels?|target|class|category)(\.\d+|id|idx|index|names?|code|encoded|num)|(label|target)\d|)"
      R"((true|gold|noisy|pseudo|pred|predicted)(label|target|class)|y(true|pred))");
  if (title.size() > kLongestTelling) return Heading::feature;
  const std::string plain = plain_title(name_of_column(title, column));
  if (std::regex_match(plain, row_name)) return Heading::row_name;
  if (plain == "label" || plain == "labels" || plain == "target") return Heading::label;
  if (std::ranges::count(label_titles(), plain) > 0) return Heading::maybe_label;
  if (std::regex_match(plain, copy_of_label)) return Heading::copy_of_label;
  return std::regex_match(plain, maybe_row_name) || std::regex_match(title, names_an_id)
             ? Heading::maybe_row_name
             : Heading::feature;
}

std::string name_of_column(const std::string& title, std::size_t column) {
  return title.empty() ? fmt::format("Unnamed: {}", column) : title;
}

}  // namespace baton
