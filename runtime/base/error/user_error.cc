#include "runtime/base/error/user_error.h"

#include <fmt/format.h>

#include <cstdio>

namespace baton {

// fmt::print would throw on a closed pipe, and so end a run.
void warn(const std::string& text) { std::fputs(("warning: " + text + "\n").c_str(), stderr); }

std::string message_of(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find("\nException raised from "));
}

int exit_status_of(const std::function<int()>& command) {
  try {
    return command();
  } catch (const UserError& error) {
    fmt::print(stderr, "error: {}\nhelp: {}\n", error.what(), error.help());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", message_of(error));
    return 1;
  }
}

}  // namespace baton
