#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "runtime/base/file/descriptor.h"

namespace baton {

/// One connection to the program of `--caller`. Where that has ended, a call throws a UserError.
class Line {
 public:
  Line() = default;
  Line(const std::filesystem::path& address, const nlohmann::json& greeting);

  explicit operator bool() const { return static_cast<bool>(socket_); }
  void say(const nlohmann::json& message) const;
  /// It does not throw, and any thread may call it.
  bool try_to_say(const nlohmann::json& message) const;
  /// Whether a message has come within the time. -1 waits for one.
  bool awaits(int milliseconds) const;
  nlohmann::json hear() const;

 private:
  Descriptor socket_;
  /// The workers of a loader keep the socket open after their parent's death.
  Descriptor process_;
};

}  // namespace baton
