#include "runtime/app/job/flag_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

namespace baton {
namespace {

using Texts = std::vector<std::string>;

// Each gives no text for a flag that is not given.
Texts spelled(const auto& value) { return {fmt::to_string(value)}; }
Texts spelled(bool given) { return given ? Texts{"true"} : Texts(); }
Texts spelled(const std::string& text) { return text.empty() ? Texts() : Texts{text}; }
Texts spelled(const std::filesystem::path& path) { return spelled(path.string()); }

template <typename Value>
Texts spelled(const std::optional<Value>& value) {
  return value ? spelled(*value) : Texts();
}

template <typename Value>
Texts spelled(const std::vector<Value>& values) {
  Texts texts;
  for (const Value& value : values) texts.push_back(fmt::to_string(value));
  return texts;
}

}  // namespace

std::vector<std::string> command_words(const RunOptions& options) {
  std::vector<std::string> words;
  visit_flags(options, [&](const char* /*group*/, const Flag& flag, const auto& field) {
    for (const std::string& value : spelled(field)) words.push_back(fmt::format("{}={}", flag.name, value));
  });
  return words;
}

std::string config_text(const RunOptions& options) {
  static const std::set<std::string_view> of_one_start = {
      "--out",    "--overwrite",           "--resume",    "--node-rank", "--trace",
      "--caller", "--validation-checksum", "--recompiled"};
  std::string text;
  visit_flags(options, [&](const char* /*group*/, const Flag& flag, const auto& field) {
    if (!of_one_start.contains(flag.name)) text += config_line(flag.name, spelled(field));
  });
  return text;
}

std::string config_line(const std::string& flag, const std::vector<std::string>& values) {
  if (values.empty()) return "";
  // JSON writes numbers, truth values and strings as TOML does.
  Texts items;
  for (const std::string& value : values) {
    const nlohmann::json parsed = nlohmann::json::parse(value, nullptr, /*allow_exceptions=*/false);
    const bool bare = parsed.is_number() || parsed.is_boolean();
    items.push_back(
        bare ? value : nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  return fmt::format(fmt::runtime(items.size() == 1 ? "{} = {}\n" : "{} = [{}]\n"), flag.substr(2),
                     fmt::join(items, ", "));
}

std::map<std::string, std::string> shared_flags(const RunOptions& options) {
  std::map<std::string, std::string> flags;
  visit_flags(options, [&](const char* /*group*/, const Flag& flag, const auto& field) {
    const Texts values = spelled(field);
    if (!flag.of_one_host)
      flags[flag.name] = values.empty() ? "not given" : fmt::to_string(fmt::join(values, ","));
  });
  return flags;
}

}  // namespace baton
