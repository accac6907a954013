#pragma once

#include <string>

// What goes to standard error. With BATON_JSON_MESSAGES set, as by the Python package, each is a line of
// JSON.
namespace baton {

void print_error(const std::string& text, const std::string& help = "");
/// `kind` is "warning", "progress" or "stopped", and `text` is whole lines.
void print_message(const char* kind, const std::string& text);

}  // namespace baton
