#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

namespace baton {

/// Throws a UserError with `help` unless the file holds a JSON object. `what` says what it was meant to be.
nlohmann::json read_json_object(const std::filesystem::path& path, const std::string& what,
                                const std::string& help);

/// Names in a model file need not be valid UTF-8, so this replaces what is not.
std::string json_text(const nlohmann::json& value, int indent = -1);

}  // namespace baton
