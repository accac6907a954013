#include "runtime/data/classes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/data/folders.h"
#include "runtime/error/user_error.h"
#include "runtime/names/numbers.h"

namespace baton {

Numbering number_classes(const std::vector<std::string>& names,
                         const std::optional<std::vector<std::string>>& known,
                         const std::filesystem::path& source) {
  const auto value_of = [](const std::string& name) { return parse_number<std::int64_t>(name); };
  const bool numeric =
      std::ranges::all_of(names, [&](const std::string& name) { return value_of(name).has_value(); });
  Numbering result{.classes = known.value_or(std::vector<std::string>())};
  if (known && known->empty() && numeric) {
    for (const std::string& name : names) result.numbers.push_back(value_of(name).value());
    return result;
  }
  if (result.classes.empty()) {
    result.classes = names;
    std::ranges::sort(result.classes);
    if (numeric) std::ranges::stable_sort(result.classes, {}, value_of);
  }
  // Another letter case, or 7 for 07, is the same class unless both exist.
  const auto loosely = [&](const std::string& name) {
    return value_of(name) ? std::to_string(value_of(name).value()) : lower_case(name);
  };
  std::map<std::string, std::int64_t> numbers;
  for (std::int64_t number = 0; number < std::ssize(result.classes); ++number) {
    numbers.try_emplace(loosely(result.classes[number]), number);
    numbers[result.classes[number]] = number;
  }
  for (const std::string& name : names) {
    const auto found = numbers.find(numbers.contains(name) ? name : loosely(name));
    if (found == numbers.end()) {
      throw UserError(
          fmt::format("{} has the class '{}', which the training data lacks", source.string(), name),
          "correct its name, or compile the model again with data that has all classes");
    }
    result.numbers.push_back(found->second);
  }
  return result;
}

}  // namespace baton
