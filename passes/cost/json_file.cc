#include "passes/cost/json_file.h"

#include <fmt/format.h>

#include <fstream>

#include "runtime/error/user_error.h"
#include "runtime/file/atomic_file.h"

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

void check_distinct(const std::filesystem::path& output, const std::vector<std::filesystem::path>& inputs) {
  for (const std::filesystem::path& input : inputs) {
    std::error_code ignored;
    if (std::filesystem::equivalent(input, output, ignored)) {
      throw UserError(fmt::format("the output would replace the input {}", input.string()), "choose another place for it");
    }
  }
}

void write_text_file(const std::filesystem::path& path, const std::string& text) {
  AtomicFile file(path);
  file.append(text);
  file.commit();
}

std::string json_text(const nlohmann::json& value, int indent) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace baton
