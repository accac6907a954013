#include "runtime/io/data/classes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/numbers.h"
#include "runtime/base/text/unicode.h"

namespace baton {
namespace {

using Names = std::vector<std::string>;

std::optional<std::int64_t> value_of(const std::string& name) { return parse_number<std::int64_t>(name); }

Names in_order(Names classes) {
  std::ranges::sort(classes);
  classes.erase(std::ranges::unique(classes).begin(), classes.end());
  if (are_numbers(classes)) std::ranges::stable_sort(classes, {}, value_of);
  return classes;
}

/// Another Unicode form, another letter case, or 7 for 07, is the same class unless both are listed.
class ClassIndex {
 public:
  explicit ClassIndex(const Names& classes) {
    for (std::int64_t number = 0; number < std::ssize(classes); ++number) {
      exact_[classes[number]] = number;
      composed_.try_emplace(composed(classes[number]), number);
      loose_.try_emplace(loosely(classes[number]), number);
    }
  }

  std::optional<std::int64_t> find(const std::string& name) const {
    if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
    // Stored numberings of a table's words have only A to Z in lower case, and may list a word twice.
    for (const auto& [numbers, key] :
         {std::pair(&exact_, lower_case(name)), {&composed_, composed(name)}, {&loose_, loosely(name)}}) {
      if (const auto found = numbers->find(key); found != numbers->end()) return found->second;
    }
    return std::nullopt;
  }

 private:
  static std::string loosely(const std::string& name) {
    const std::optional<std::int64_t> value = value_of(name);
    return value ? std::to_string(*value) : case_folded(name);
  }

  std::map<std::string, std::int64_t> exact_;
  std::map<std::string, std::int64_t> composed_;
  std::map<std::string, std::int64_t> loose_;
};

}  // namespace

bool are_numbers(const Names& names) {
  return std::ranges::all_of(names, [](const std::string& name) { return value_of(name).has_value(); });
}

Names classes_of_folders(const Names& names) {
  Names classes;
  std::ranges::transform(names, std::back_inserter(classes), composed);
  return in_order(std::move(classes));
}

Names classes_of_words(const Names& names) {
  std::map<std::string, std::set<std::string>> spellings;
  for (const std::string& name : names) spellings[case_folded(name)].insert(in_small_letters(name));
  Names classes;
  for (const std::set<std::string>& alike : std::views::values(spellings)) classes.push_back(*alike.begin());
  return in_order(std::move(classes));
}

std::optional<Names> known_classes(const Names& names, const DataOptions& options) {
  const ClassIndex earlier(options.earlier_classes);
  const auto is_earlier = [&](const std::string& name) { return earlier.find(name).has_value(); };
  return !names.empty() && std::ranges::all_of(names, is_earlier) ? options.earlier_classes : options.classes;
}

Numbering number_classes(const Names& names, const std::optional<Names>& known, Names own,
                         const std::filesystem::path& source) {
  Numbering result;
  if (known && known->empty() && are_numbers(names)) {
    for (const std::string& name : names) result.numbers.push_back(value_of(name).value());
    return result;
  }
  result.classes = std::move(own);
  if (known && !known->empty()) result.classes = *known;
  const ClassIndex index(result.classes);
  for (const std::string& name : names) {
    const std::optional<std::int64_t> number = index.find(name);
    if (!number) {
      throw UserError(
          fmt::format("{} has the class '{}', which the training data lacks", source.string(), name),
          "correct its name, or compile the model again with data that has all classes");
    }
    result.numbers.push_back(*number);
  }
  return result;
}

}  // namespace baton
