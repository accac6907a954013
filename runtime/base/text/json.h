#pragma once

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>

// All JSON from a user's file is parsed here, since copying, comparing and printing a value recurse.
namespace baton {

inline constexpr int kDeepestJson = 256;

class BadJson : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws BadJson, with a clause such as "it is nested more than 256 deep".
nlohmann::json parse_json(std::string_view text, int deepest = kDeepestJson);
/// Gives null in place of throwing.
nlohmann::json json_or_null(std::string_view text);

}  // namespace baton
