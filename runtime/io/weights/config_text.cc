#include "runtime/io/weights/config_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <regex>

namespace baton {

c10::ScalarType type_to_hold(c10::ScalarType type, c10::ScalarType needed) {
  if (!c10::isFloatingType(needed) || !c10::isFloatingType(type)) return type;
  return c10::elementSize(type) > c10::elementSize(needed) ? type : needed;
}

std::string with_dtype_to_hold(const std::string& config, c10::ScalarType needed, bool adds) {
  constexpr std::array kTypes = {c10::kBFloat16, c10::kHalf, c10::kFloat, c10::kDouble};
  const auto name = [](c10::ScalarType type) { return c10::getDtypeNames(type).first; };
  if (std::ranges::count(kTypes, needed) == 0) return config;
  const std::string key = R"("(?:torch_)?dtype" ?: ?")";
  std::string result = config;
  for (const c10::ScalarType type : kTypes) {
    result = std::regex_replace(result, std::regex(fmt::format("({}){}\"", key, name(type))),
                                fmt::format("$1{}\"", name(type_to_hold(type, needed))));
  }
  if (!adds || std::regex_search(result, std::regex(key))) return result;
  const std::size_t end = result.rfind('}');
  const std::size_t last = result.substr(0, end).find_last_not_of(" \t\r\n");
  if (end == std::string::npos || last == std::string::npos) return result;
  return result.insert(last + 1,
                       fmt::format("{}\n  \"dtype\": \"{}\"", result[last] == '{' ? "" : ",", name(needed)));
}

std::string without_absolute_paths(const std::string& config) {
  static const std::regex kName(R"re(((?:name_or_path|"cache_dir)" ?: ?)"/(?:[^"\\]|\\.){0,1024}")re");
  static const std::regex kFile(R"re((_file" ?: ?)"/(?:[^"\\]|\\.){0,1024}")re");
  return std::regex_replace(std::regex_replace(config, kName, "$1\"\""), kFile, "$1null");
}

}  // namespace baton
