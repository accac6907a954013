#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "runtime/base/file/descriptor.h"

namespace baton {

/// How often each end of a channel shows that it is alive.
constexpr std::chrono::milliseconds kPulseInterval{100};

/// How a run ended.
enum class Ending : std::uint8_t {
  finished,
  /// The user's flags or files are at fault.
  refused,
  /// It stopped for a reason that another attempt would meet again, or on request.
  stopped,
  /// A rank or a connection failed.
  broken,
};

struct Note {
  enum class Kind : std::uint8_t {
    // From a rank.
    /// `text` says what it is doing.
    working,
    /// The same, and it has been in one wait for another rank since its last note.
    stalled,
    /// `number` ranks the fault among others, and the lowest is taken for the cause.
    failed,
    wants_stop,
    /// It has begun step `number`, and begins no other until it hears `stop_after`.
    holding,
    /// Its share of the checkpoint of step `number` is on disk, and `text` describes it.
    saved,
    /// `text` is empty unless it stopped early, and then is the message.
    done,
    // From the supervisor.
    alive,
    hold,
    stop_after,
    /// The rank prints `text` and ends.
    end,
    // After a failure.
    /// From the rank that failed, and then to all: step `number` is to be saved, in the checkpoint `text`.
    rescue,
    /// A rank has copied its state, and is writing it.
    rescuing,
    /// A rank cannot save its shard of a checkpoint, and `text` says why. This ends the run.
    unsaved,
  };

  Kind kind = Kind::alive;
  std::int64_t number = 0;
  std::string text;
  Ending ending = Ending::finished;
};

/// One end of a stream socket between a rank and the supervisor. No call blocks.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  /// Negative once the other end has closed, or has sent what is no note.
  int descriptor() const { return socket_.get(); }
  bool is_open() const { return static_cast<bool>(socket_); }

  /// What the socket has no room for goes out with a later note.
  void send(const Note& note);
  std::optional<Note> receive();

 private:
  Descriptor socket_;
  std::string outgoing_;
  std::string incoming_;
};

/// Measures time in a loop, leaving out any during which the process was itself suspended.
class AwakeClock {
 public:
  /// The seconds since the last call.
  double lap();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

std::pair<Descriptor, Descriptor> socket_pair();

}  // namespace baton
