#include "runtime/io/data/labels.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/numbers.h"
#include "runtime/base/text/unicode.h"
#include "runtime/io/data/classes.h"

namespace baton {
namespace {

using Names = std::vector<std::string>;

bool is_whole(double number) {
  constexpr double kLargest = 1e15;
  return std::abs(number) < kLargest && number == std::trunc(number);
}

bool is_integer(const std::string& text) { return parse_number<std::int64_t>(text).has_value(); }

/// Spaces separate tags only where no stronger mark does, since a tag may be several words.
Names tags_in(const std::string& cell, char separator) {
  Names tags;
  for (const auto part : std::views::split(cell, separator)) {
    std::string tag(part.begin(), part.end());
    tag.erase(0, tag.find_first_not_of(" ['\""));
    tag.erase(tag.find_last_not_of(" ]'\"") + 1);
    if (!tag.empty()) tags.push_back(std::move(tag));
  }
  return tags;
}

char tag_separator(const auto& cells) {
  for (const char mark : {'|', ';', ','}) {
    if (std::ranges::any_of(cells,
                            [&](const std::string& cell) { return cell.find(mark) != std::string::npos; }))
      return mark;
  }
  return ' ';
}

/// For classes that each get a column, and so never stand for themselves as numbers.
std::optional<Names> listed_classes(const Names& names, const DataOptions& options) {
  const std::optional<Names> known = known_classes(names, options);
  return known && known->empty() ? std::nullopt : known;
}

}  // namespace

void LabelColumn::add(const std::string& cell, int line) {
  const auto [known, is_new] = indices_.try_emplace(cell, std::ssize(values_));
  if (is_new) values_.push_back({known->first, numbers_.read(cell, line), line});
  ++values_[known->second].samples;
  samples_.push_back(known->second);
}

Labels LabelColumn::finish(const DataOptions& options) const {
  if (holds_tags(options)) return as_tags(options);
  const auto is_number = [](const Value& value) { return value.number.has_value(); };
  if (2 * std::ranges::count_if(values_, is_number) > std::ssize(values_)) return as_numbers(options);
  Names names;
  std::ranges::transform(values_, std::back_inserter(names), &Value::text);
  Numbering numbering = number_classes(names, known_classes(names, options), classes_of_words(names), path_);
  return {for_each_sample(at::tensor(numbering.numbers, at::kLong)), std::move(numbering.classes)};
}

// "polar bear" is one class. "haze water" is two tags if both are also known alone.
bool LabelColumn::holds_tags(const DataOptions& options) const {
  const char separator = tag_separator(std::views::keys(indices_));
  if (title_ == "tags" || separator == '|') return true;
  std::set<std::string> known;
  for (const std::string& name : options.classes.value_or(Names())) known.insert(case_folded(name));
  std::set<std::string> alone = known;
  for (const Value& value : values_) alone.insert(case_folded(value.text));
  const auto stands_alone = [&](const std::string& tag) {
    return is_integer(tag) || alone.contains(case_folded(tag));
  };
  std::set<std::string> seen;
  std::ptrdiff_t lists = 0;
  std::ptrdiff_t phrases = 0;
  for (const Value& value : values_) {
    const Names tags = tags_in(value.text, separator);
    const std::string folded = case_folded(value.text);
    if (tags.size() > 1 && !value.number && !known.contains(folded) && seen.insert(folded).second)
      ++(std::ranges::all_of(tags, stands_alone) ? lists : phrases);
  }
  return lists > phrases;
}

Labels LabelColumn::as_tags(const DataOptions& options) const {
  constexpr std::int64_t kMostCells = std::int64_t{1} << 32;
  const char separator = tag_separator(std::views::keys(indices_));
  std::set<std::string> distinct;
  for (const Value& value : values_)
    std::ranges::copy(tags_in(value.text, separator), std::inserter(distinct, distinct.end()));
  const Names names(distinct.begin(), distinct.end());
  Numbering numbering = number_classes(names, listed_classes(names, options), classes_of_words(names), path_);
  if (std::ssize(numbering.classes) * std::ssize(samples_) > kMostCells) {
    throw UserError(fmt::format("{} has {} samples and {} tags, and Baton reads up to {} pairs",
                                path_.string(), samples_.size(), numbering.classes.size(), kMostCells),
                    "name the right column with --label-column, or keep only the frequent tags");
  }
  const at::Tensor marks = at::zeros({std::ssize(values_), std::ssize(numbering.classes)}, at::kByte);
  auto cells = marks.accessor<std::uint8_t, 2>();
  for (std::int64_t index = 0; index < std::ssize(values_); ++index) {
    for (const std::string& tag : tags_in(values_[index].text, separator))
      cells[index][numbering.numbers[std::ranges::lower_bound(names, tag) - names.begin()]] = 1;
  }
  return {for_each_sample(marks), std::move(numbering.classes)};
}

Labels LabelColumn::as_numbers(const DataOptions& options) const {
  constexpr std::int64_t kSamplesPerSlip = 20;
  std::vector<double> numbers;
  std::int64_t fractions = 0;
  for (const Value& value : values_) {
    if (!value.number) refuse(value, "the other labels are numbers");
    numbers.push_back(*value.number);
    fractions += is_whole(*value.number) ? 0 : value.samples;
  }
  if (fractions == 1 && std::ssize(samples_) >= kSamplesPerSlip && title_ != "score")
    refuse(values_[std::ranges::find_if_not(numbers, is_whole) - numbers.begin()],
           "all other labels are whole numbers");
  const at::Tensor values = at::tensor(numbers, at::kDouble);
  if (fractions > 0 || title_ == "score") return {for_each_sample(values.to(at::kFloat))};

  // Folders that are named 1 to 10 have the labels 0 to 9, and a table that says 1 to 10 means those folders.
  Names names;
  for (const double number : numbers) names.push_back(std::to_string(std::llround(number)));
  const Names classes = known_classes(names, options).value_or(Names());
  std::set<std::optional<std::int64_t>> folders;
  for (const std::string& name : classes) folders.insert(parse_number<std::int64_t>(name));
  if (!std::ranges::all_of(numbers, [&](double number) { return folders.contains(std::llround(number)); }))
    return {for_each_sample(values.to(at::kLong))};
  return {for_each_sample(at::tensor(number_classes(names, classes, {}, path_).numbers, at::kLong)), classes};
}

void LabelColumn::refuse(const Value& value, std::string_view why) const {
  throw UserError(fmt::format("line {} of {} has the label '{}', but {}", value.first_line, path_.string(),
                              value.text, why),
                  "correct it, or remove the line");
}

at::Tensor LabelColumn::for_each_sample(const at::Tensor& by_value) const {
  return by_value.index_select(0, at::tensor(samples_, at::kLong));
}

Labels labels_of_columns(const at::Tensor& cells, const Names& titles, const DataOptions& options,
                         const std::filesystem::path& source) {
  // The file's order is the numbering, unless the training data had another.
  const Numbering numbering = number_classes(titles, listed_classes(titles, options), titles, source);
  const at::Tensor ordered = at::zeros({cells.size(0), std::ssize(numbering.classes)})
                                 .index_copy_(1, at::tensor(numbering.numbers, at::kLong), cells);
  const bool one_hot = (ordered.eq(1).sum(1).eq(1) & ordered.ne(0).sum(1).eq(1)).all().item<bool>();
  return {one_hot ? ordered.argmax(1) : ordered, numbering.classes};
}

}  // namespace baton
