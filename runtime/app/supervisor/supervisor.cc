#include "runtime/app/supervisor/supervisor.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <utility>

#include "runtime/base/error/messages.h"

namespace baton {
namespace {

/// Long enough for the cause of a fault to be heard of too, and for the others to say where they wait.
constexpr double kGraceSeconds = 0.4;
constexpr int kMostRanksShown = 32;

}  // namespace

// The text has come from a rank as one note.
void print_verdict(const Verdict& verdict) {
  constexpr std::string_view kError = "error: ";
  constexpr std::string_view kHelp = "\nhelp: ";
  std::string text = verdict.message;
  if (!text.starts_with(kError)) return print_message("stopped", text);
  text = text.substr(kError.size(), text.size() - kError.size() - 1);
  const std::size_t help = text.rfind(kHelp);
  print_error(text.substr(0, help), help == std::string::npos ? "" : text.substr(help + kHelp.size()));
}

Supervisor::Supervisor(std::vector<Descriptor> sockets, double timeout, Commit commit)
    : timeout_(timeout), commit_(std::move(commit)) {
  for (Descriptor& socket : sockets) members_.push_back({Channel(std::move(socket))});
}

std::optional<Verdict> Supervisor::watch() {
  std::vector<pollfd> sockets;
  sockets.reserve(members_.size());
  for (const Member& member : members_)
    sockets.push_back({.fd = member.channel.descriptor(), .events = POLLIN});
  poll(sockets.data(), sockets.size(), kPulseInterval.count());

  const double elapsed = clock_.lap();
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    Member& member = members_[rank];
    member.silent_seconds += elapsed;
    if (sockets[rank].revents != 0) {
      while (const std::optional<Note> note = member.channel.receive()) hear(rank, *note);
    }
    has_lost_a_rank_ |= !member.channel.is_open() || member.silent_seconds > timeout_;
    if (member.failed) continue;
    if (!member.channel.is_open()) {
      blame(
          {precedence::kChannelLost, rank, Ending::broken, fmt::format("rank {} ended unexpectedly", rank)});
    } else if (member.silent_seconds > timeout_) {
      blame({precedence::kChannelLost, rank, Ending::broken,
             fmt::format("rank {} has not answered for {} s: it is suspended or cut off", rank, timeout_)});
    }
  }
  seconds_since_pulse_ += elapsed;
  if (std::chrono::duration<double>(seconds_since_pulse_) >= kPulseInterval) {
    seconds_since_pulse_ = 0;
    broadcast({.kind = Note::Kind::alive});
  }
  return judge(elapsed);
}

void Supervisor::request_stop() {
  if (!std::exchange(stopping_, true)) broadcast({.kind = Note::Kind::hold});
}

void Supervisor::report_lost(int rank, const std::string& how) {
  has_lost_a_rank_ = true;
  blame({precedence::kProcessLost, rank, Ending::broken, fmt::format("rank {} {}", rank, how)});
}

void Supervisor::dismiss(int rank, const Verdict& verdict, bool prints) {
  members_[rank].channel.send(
      {.kind = Note::Kind::end, .text = prints ? verdict.message : "", .ending = verdict.ending});
}

void Supervisor::hear(int rank, const Note& note) {
  using enum Note::Kind;
  Member& member = members_[rank];
  member.silent_seconds = 0;
  if (note.kind == working || note.kind == stalled) {
    member.doing = note.text;
    member.stalled = note.kind == stalled;
  } else if (note.kind == failed) {
    blame({note.number, rank, note.ending, note.text});
  } else if (note.kind == wants_stop) {
    request_stop();
  } else if (note.kind == holding) {
    member.held_at = note.number;
    if (!std::ranges::all_of(members_, [](const Member& other) { return other.held_at.has_value(); })) return;
    broadcast(
        {.kind = stop_after, .number = *std::ranges::max_element(members_, {}, &Member::held_at)->held_at});
  } else if (note.kind == saved) {
    count_share(rank, note);
  } else if (note.kind == rescue && !rescue_) {
    rescue_ = {.step = note.number, .checkpoint = note.text};
    broadcast(note);
  } else if (note.kind == rescuing) {
    member.is_rescuing = true;
  } else if (note.kind == unsaved) {
    note_unsaved(rank, note.text);
  } else if (note.kind == done) {
    member.done = true;
    if (!note.text.empty()) stop_message_ = note.text;
  }
}

void Supervisor::count_share(int rank, const Note& note) {
  std::vector<std::string>& shares = shares_by_step_.try_emplace(note.number, members_.size()).first->second;
  shares[rank] = note.text;
  if (std::ranges::any_of(shares, &std::string::empty)) return;
  try {
    commit_(note.number, shares);
    committed_step_ = note.number;
  } catch (const std::exception& error) {
    note_unsaved(-1, error.what());
  }
  shares_by_step_.erase(note.number);
}

void Supervisor::note_unsaved(int rank, const std::string& why) {
  has_failed_to_save_ = true;
  if (rescue_) return give_up_rescue(why.substr(0, why.find('\n')));
  blame({precedence::kError, rank, Ending::stopped, why});
}

void Supervisor::give_up_rescue(const std::string& why) {
  if (rescue_ && rescue_->obstacle.empty()) rescue_->obstacle = why;
}

/// Writing may take any time, but a rank that hangs never starts on it.
bool Supervisor::awaits_rescue() {
  if (!rescue_ || committed_step_ >= rescue_->step) return false;
  if (has_lost_a_rank_) give_up_rescue("a rank is lost");
  if (has_failed_to_save_) give_up_rescue("a rank cannot write its part");
  if (std::ranges::any_of(members_,
                          [](const Member& member) { return member.failed && !member.is_rescuing; }))
    give_up_rescue("a rank no longer has it");
  if (seconds_since_fault_ > timeout_ && !std::ranges::all_of(members_, &Member::is_rescuing))
    give_up_rescue("a rank hangs");
  return rescue_->obstacle.empty();
}

void Supervisor::blame(Fault fault) {
  if (fault.rank >= 0) members_[fault.rank].failed = true;
  if (!cause_ || fault.precedence < cause_->precedence) cause_ = std::move(fault);
}

void Supervisor::broadcast(const Note& note) {
  for (Member& member : members_) member.channel.send(note);
}

std::optional<Verdict> Supervisor::judge(double elapsed) {
  const bool all_idle = std::ranges::all_of(
      members_, [](const Member& member) { return member.stalled || member.failed || member.done; });
  if (cause_) {
    seconds_since_fault_ += elapsed;
    // A rank that is still in the step may turn out to have seen the number sooner.
    const bool more_to_hear = cause_->precedence >= precedence::kNotFinite &&
                              cause_->precedence != precedence::kPeerLost && !all_idle &&
                              seconds_since_fault_ < timeout_;
    if (seconds_since_fault_ < kGraceSeconds || more_to_hear || awaits_rescue()) return std::nullopt;
    return verdict_on(*cause_);
  }
  if (std::ranges::all_of(members_, &Member::done)) {
    return Verdict{stop_message_.empty() ? Ending::finished : Ending::stopped, stop_message_};
  }
  seconds_stalled_ = all_idle ? seconds_stalled_ + elapsed : 0;
  if (seconds_stalled_ <= timeout_ + kGraceSeconds) return std::nullopt;
  return verdict_on(
      {.text = fmt::format(
           "the ranks have waited for each other for {} s: a connection is cut, or a GPU hangs", timeout_)});
}

Verdict Supervisor::verdict_on(const Fault& fault) const {
  std::string message = fmt::format("error: {}\n", fault.text);
  if (rescue_) {
    message.insert(
        std::min(message.find("\nhelp: "), message.size() - 1),
        committed_step_ >= rescue_->step
            ? fmt::format("\n  the run is saved up to step {}, in {}", rescue_->step, rescue_->checkpoint)
            : fmt::format("\n  step {} could not be saved: {}", rescue_->step, rescue_->obstacle));
  }
  if (fault.ending != Ending::broken) return {fault.ending, message};
  for (int rank = 0; rank < std::min<std::int64_t>(std::ssize(members_), kMostRanksShown); ++rank) {
    const Member& member = members_[rank];
    if (rank == fault.rank) continue;
    message += fmt::format("  rank {} was {}{}\n", rank, member.done ? "done" : member.doing,
                           hears(rank) ? "" : ", and no longer answers");
  }
  if (members_.size() > kMostRanksShown)
    message += fmt::format("  and {} more ranks\n", members_.size() - kMostRanksShown);
  return {fault.ending, message};
}

}  // namespace baton
