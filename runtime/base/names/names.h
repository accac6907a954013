#pragma once

#include <optional>
#include <string>
#include <vector>

namespace baton {

/// Whether the shell pattern matches the weight's name, or a module that the weight is in.
bool matches_weight(const std::string& pattern, const std::string& weight);

/// A warning, if the pattern would match some of the `unmatched` weights but for their letter case.
std::optional<std::string> miss_by_letter_case(std::string_view flag, const std::string& pattern,
                                               std::vector<std::string> unmatched);

/// Such as `'a', 'b', 'c' and 5 more`.
std::string first_few(const std::vector<std::string>& names);

/// The one of `names`, which is not empty, that takes the fewest edits.
std::string nearest_name(const std::string& typed, const std::vector<std::string>& names);

}  // namespace baton
