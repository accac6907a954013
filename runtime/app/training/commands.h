#pragma once

#include <functional>
#include <string>

#include "runtime/app/training/caller.h"
#include "runtime/app/training/rank_state.h"

namespace baton {

/// Takes the caller's commands while all ranks pause between two steps. docs/architecture.md lists them.
class Commands {
 public:
  /// What carries them out, but for `read` and `go`.
  class Handler {
   public:
    virtual ~Handler() = default;

    virtual RankState& state() = 0;
    virtual std::int64_t step() const = 0;
    /// Returns the reply.
    virtual nlohmann::json carry_out(const nlohmann::json& command) = 0;
  };

  /// Both must outlive it.
  Commands(const Caller& caller, Handler& handler) : caller_(caller), handler_(handler) {}

  /// Returns the command `go`, which ends the pause.
  nlohmann::json pause(const std::string& occasion);

 private:
  /// Null if another caller wants to read before this one has a command.
  nlohmann::json next_command();
  /// `own` is this rank's `read`, or null. Returns whether any caller has read.
  bool serve_reads(const nlohmann::json& own);

  const Caller& caller_;
  Handler& handler_;
  std::int64_t reads_ = 0;
  std::int64_t commands_ = 0;
};

}  // namespace baton
