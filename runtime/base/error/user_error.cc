#include "runtime/base/error/user_error.h"

#include "runtime/base/error/messages.h"

namespace baton {

void warn(const std::string& text) { print_message("warning", "warning: " + text + "\n"); }

std::string message_of(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find("\nException raised from "));
}

int exit_status_of(const std::function<int()>& command) {
  try {
    return command();
  } catch (const UserError& error) {
    print_error(error.what(), error.help());
    return 2;
  } catch (const std::exception& error) {
    print_error(message_of(error));
    return 1;
  }
}

}  // namespace baton
