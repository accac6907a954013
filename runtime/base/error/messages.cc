#include "runtime/base/error/messages.h"

#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace baton {
namespace {

// fmt::print would throw on a closed pipe, and so end a run.
void print(const nlohmann::json& message, const std::string& prose) {
  const bool is_json = std::getenv("BATON_JSON_MESSAGES") != nullptr;
  std::fputs((is_json ? message.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n" : prose)
                 .c_str(),
             stderr);
}

}  // namespace

void print_error(const std::string& text, const std::string& help) {
  print({{"error", text}, {"help", help}}, "error: " + text + (help.empty() ? "" : "\nhelp: " + help) + "\n");
}

void print_message(const char* kind, const std::string& text) {
  if (!text.empty()) print({{kind, text}}, text);
}

}  // namespace baton
