#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/app/supervisor/channel.h"

namespace baton {

/// One fault brings on others. Of several, the one with the lowest precedence is taken for the cause.
namespace precedence {
constexpr std::int64_t kProcessLost = 0;
constexpr std::int64_t kError = 1;
constexpr std::int64_t kChannelLost = 2;
/// The first of a range: where the number was seen is added to it.
constexpr std::int64_t kNotFinite = 3;
constexpr std::int64_t kPeerLost = INT64_MAX;
}  // namespace precedence

struct Verdict {
  Ending ending = Ending::finished;
  /// Whole lines for standard error.
  std::string message;
};

/// Hears from every rank of a run, and decides when and how the run ends.
class Supervisor {
 public:
  /// Is called once all ranks have saved their shares of a step, with their descriptions. It may throw.
  using Commit = std::function<void(std::int64_t step, const std::vector<std::string>& shares)>;

  /// `sockets` has one for each rank. A rank may be silent, and all may be stalled, for `timeout` seconds.
  Supervisor(std::vector<Descriptor> sockets, double timeout, Commit commit);

  /// Listens for at most one pulse interval.
  std::optional<Verdict> watch();
  /// Makes all ranks stop after the same step.
  void request_stop();
  /// For what only the parent of a process can see. `how` is such as "was killed by SIGKILL".
  void report_lost(int rank, const std::string& how);

  bool hears(int rank) const { return members_[rank].channel.is_open() && members_[rank].silent_seconds < 1; }
  /// Tells a rank to end, and to print the verdict's message if `prints`.
  void dismiss(int rank, const Verdict& verdict, bool prints);

 private:
  struct Member {
    Channel channel;
    std::string doing = "starting";
    bool stalled = false;
    bool failed = false;
    bool done = false;
    bool is_rescuing = false;
    std::optional<std::int64_t> held_at;
    double silent_seconds = 0;
  };
  struct Fault {
    std::int64_t precedence = 0;
    int rank = -1;
    Ending ending = Ending::broken;
    std::string text;
  };

  /// The checkpoint of the last step that all ranks finished before a failure.
  struct Rescue {
    std::int64_t step = 0;
    std::string checkpoint;
    /// Why it will not come about.
    std::string obstacle;
  };

  void hear(int rank, const Note& note);
  void note_unsaved(int rank, const std::string& why);
  void give_up_rescue(const std::string& why);
  bool awaits_rescue();
  void count_share(int rank, const Note& note);
  void blame(Fault fault);
  void broadcast(const Note& note);
  std::optional<Verdict> judge(double elapsed);
  Verdict verdict_on(const Fault& fault) const;

  std::vector<Member> members_;
  double timeout_;
  Commit commit_;
  std::map<std::int64_t, std::vector<std::string>> shares_by_step_;
  bool stopping_ = false;
  std::string stop_message_;
  std::optional<Fault> cause_;
  std::optional<Rescue> rescue_;
  std::int64_t committed_step_ = 0;
  bool has_lost_a_rank_ = false;
  bool has_failed_to_save_ = false;

  AwakeClock clock_;
  double seconds_since_pulse_ = 0;
  double seconds_since_fault_ = 0;
  double seconds_stalled_ = 0;
};

void print_verdict(const Verdict& verdict);

}  // namespace baton
