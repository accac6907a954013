#include "runtime/launch/flag_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <type_traits>

namespace baton {
namespace {

// Each gives the empty text for a flag that is not given.
std::string spelled(const auto& value) { return fmt::to_string(value); }
std::string spelled(bool given) { return given ? "given" : ""; }
std::string spelled(const std::filesystem::path& path) { return path.string(); }
std::string spelled(const std::vector<double>& values) { return fmt::to_string(fmt::join(values, ",")); }
template <typename Value>
std::string spelled(const std::optional<Value>& value) {
  return value ? spelled(*value) : "";
}

}  // namespace

std::vector<std::string> command_words(const RunOptions& options) {
  std::vector<std::string> words;
  visit_flags(options, [&]<typename Field>(const char* /*group*/, const Flag& flag, const Field& field) {
    const std::string value = spelled(field);
    if (!value.empty())
      words.push_back(std::is_same_v<Field, bool> ? flag.name : fmt::format("{}={}", flag.name, value));
  });
  return words;
}

std::map<std::string, std::string> shared_flags(const RunOptions& options) {
  std::map<std::string, std::string> flags;
  visit_flags(options, [&](const char* /*group*/, const Flag& flag, const auto& field) {
    const std::string value = spelled(field);
    if (!flag.of_one_host) flags[flag.name] = value.empty() ? "not given" : value;
  });
  return flags;
}

}  // namespace baton
