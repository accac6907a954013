#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/base/host/network.h"

namespace baton {

/// Which rank a process is, as the launcher that started it says in the environment.
struct Placement {
  /// "torchrun", "srun", "mpirun" or "baton".
  std::string launcher;
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  bool on_one_host = false;

  /// The host is empty where the launcher names none.
  Endpoint meeting_point;
  /// Another host than the first, where the launcher names one.
  std::string other_host;
  /// Whether the launcher serves the store there. Otherwise rank 0 does.
  bool launcher_has_store = false;
  /// Counts the restarts by Baton's own launcher, whose keys must not meet in a store that outlives them.
  int attempt = 0;
};

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

std::optional<std::string> from_environment(const std::string& name);

/// Nothing if the process was started plainly. Of nested launchers, the innermost counts.
std::optional<Placement> find_placement(const Environment& environment = from_environment);

/// Throws a UserError if one machine would have to run more ranks than any can.
void check_ranks_of_one_host(int ranks);

/// The first and the last host of a Slurm list such as `n[01-04,07],m3`.
std::string first_host_of(const std::string& list);
std::string last_host_of(const std::string& list);

}  // namespace baton
