#include "runtime/base/text/json.h"

#include <fmt/format.h>

namespace baton {
namespace {

// The parser's callback is told the depth too, but with one it takes quadratic time for a list of objects.
bool is_deeper_than(std::string_view text, int deepest) {
  std::int64_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size() && depth <= deepest; ++at) {
    const char letter = text[at];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += letter == '\\' ? 1 : 0;
    } else if (letter == '[' || letter == '{') {
      ++depth;
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
  return depth > deepest;
}

}  // namespace

nlohmann::json parse_json(std::string_view text, int deepest) {
  if (is_deeper_than(text, deepest)) throw BadJson(fmt::format("it is nested more than {} deep", deepest));
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    throw BadJson(fmt::format("it stops being JSON at byte {}", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    throw BadJson("it holds a number that is too large");
  }
}

nlohmann::json json_or_null(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const BadJson&) {
    return nullptr;
  }
}

}  // namespace baton
