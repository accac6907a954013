#include "runtime/base/names/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace baton {
namespace {

std::size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replacing = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replacing, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

bool matches(const std::string& pattern, const std::string& weight, int flags) {
  return fnmatch(pattern.c_str(), weight.c_str(), flags) == 0 ||
         fnmatch((pattern + ".*").c_str(), weight.c_str(), flags) == 0;
}

}  // namespace

bool matches_weight(const std::string& pattern, const std::string& weight) {
  return matches(pattern, weight, 0);
}

std::optional<std::string> miss_by_letter_case(std::string_view flag, const std::string& pattern,
                                               std::vector<std::string> unmatched) {
  std::erase_if(unmatched,
                [&](const std::string& weight) { return !matches(pattern, weight, FNM_CASEFOLD); });
  if (unmatched.empty()) return std::nullopt;
  return fmt::format("{} '{}' misses {} only by letter case", flag, pattern, first_few(unmatched));
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kMostShown = 4;
  const std::string shown = fmt::format("'{}'", fmt::join(names | std::views::take(kMostShown), "', '"));
  return names.size() <= kMostShown ? shown : fmt::format("{} and {} more", shown, names.size() - kMostShown);
}

std::string nearest_name(const std::string& typed, const std::vector<std::string>& names) {
  // The time grows with the product of the lengths.
  constexpr std::size_t kMostCompared = 256;
  // A missing prefix, such as that of a wrapper, is the likeliest mistake.
  const std::string ending = "." + typed;
  std::vector<std::size_t> edits;
  edits.reserve(names.size());
  for (const std::string& name : names) {
    edits.push_back(name.ends_with(ending)
                        ? 0
                        : edit_distance(typed.substr(0, kMostCompared), name.substr(0, kMostCompared)));
  }
  return names[std::ranges::min_element(edits) - edits.begin()];
}

}  // namespace baton
