#include "passes/cost/json_file.h"

#include <fmt/format.h>

#include <fstream>

#include "runtime/error/user_error.h"

namespace baton {

nlohmann::json read_json_object(const std::filesystem::path& path, const std::string& what,
                                const std::string& help) {
  std::error_code ignored;
  std::ifstream file;
  if (std::filesystem::is_regular_file(path, ignored)) file.open(path);
  if (!file.is_open()) throw UserError(fmt::format("cannot read the {} {}", what, path.string()), help);
  nlohmann::json value = nlohmann::json::parse(file, nullptr, false);
  if (!value.is_object()) {
    throw UserError(fmt::format("{} is no {}: it does not hold a JSON object", path.string(), what), help);
  }
  return value;
}

std::string json_text(const nlohmann::json& value, int indent) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace baton
