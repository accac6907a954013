#include "passes/cost/json_file.h"

#include <fmt/format.h>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/json.h"
#include "runtime/base/text/text_file.h"

namespace baton {

nlohmann::json read_json_object(const std::filesystem::path& path, const std::string& what,
                                const std::string& help) {
  constexpr std::size_t kLargestMib = 1024;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored))
    throw UserError(fmt::format("cannot read the {} {}", what, path.string()), help);
  try {
    const TextFile file(path, "", help);
    if (file.size() > kLargestMib << 20) throw BadJson("it is larger than 1 GiB");
    nlohmann::json value = parse_json(file.read_all(kLargestMib, help));
    if (!value.is_object()) throw BadJson("it does not hold a JSON object");
    return value;
  } catch (const BadJson& error) {
    throw UserError(fmt::format("{} is no {}: {}", path.string(), what, error.what()), help);
  }
}

std::string json_text(const nlohmann::json& value, int indent) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace baton
