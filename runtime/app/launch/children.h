#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/app/supervisor/channel.h"

namespace baton {

/// A rank's exit status under Baton's own launcher where another attempt may help. The user sees 1.
constexpr int kBrokenStatus = 3;

int exit_status_of(Ending ending);

/// A call of `baton-run`, which lies beside the running executable.
struct RankCommand {
  std::vector<std::string> words;
  std::map<std::string, std::string> variables;
  /// Descriptors that the program gets, each with the variable that gives its number.
  std::map<std::string, int> descriptors;
};

/// Replaces this process.
[[noreturn]] void become(const RankCommand& command);

/// The rank processes of one host. None outlives this object, or the thread that made it.
class Children {
 public:
  struct Loss {
    int rank = 0;
    /// Such as "was killed by SIGKILL".
    std::string how;
    /// Nothing unless it exited by itself.
    std::optional<int> status;
  };

  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  void start(int rank, const RankCommand& command);
  /// Those that have ended since the last call, or have now been suspended for too long.
  std::vector<Loss> losses();
  bool empty() const { return running_.empty(); }
  /// Kills them, and waits until they are gone.
  void end_all();
  void signal_all(int number) const;

 private:
  struct Child {
    pid_t process = 0;
    std::optional<double> suspended_seconds;
  };

  std::map<int, Child> running_;
  AwakeClock clock_;
};

}  // namespace baton
