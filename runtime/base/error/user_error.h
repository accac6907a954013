#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace baton {

/// A mistake in the user's flags, model or data.
class UserError : public std::runtime_error {
 public:
  /// `problem` may go on with indented lines of detail. `help` is the remedy.
  UserError(const std::string& problem, std::string help)
      : std::runtime_error(problem), help_(std::move(help)) {}

  const std::string& help() const { return help_; }

 private:
  std::string help_;
};

/// Tells the user that the result may not be what they meant. `--quiet` does not hide it.
void warn(const std::string& text);

/// The message of an exception, without the C++ backtrace that LibTorch appends.
std::string message_of(const std::exception& error);

/// Runs a command and returns its exit status: 2 after a UserError, 1 after any other exception.
/// Either is printed on standard error.
int exit_status_of(const std::function<int()>& command);

}  // namespace baton
