#pragma once

#include <c10/core/Event.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/app/supervisor/pulse.h"
#include "runtime/app/training/caller.h"
#include "runtime/engine/step/saving.h"
#include "runtime/io/checkpoint/store.h"

namespace baton {

/// Saves a rank's part of checkpoints: when it is told to, and when any rank has failed. The rank may then be
/// stuck in the next step, so a thread of its own does that. All arguments must outlive it.
class Saver {
 public:
  /// All ranks make theirs together. Throws a UserError if one cannot see `--out` and has to.
  Saver(const Job& job, std::int64_t resumed_step, RankLoop& loop, Trainer& trainer,
        const WeightSource& source, Pulse& pulse, const Caller& caller);

  /// After each update, and after each validation.
  void note_finished(std::int64_t step, const Position& position);
  /// A GPU may turn out to have skipped the update that was last noted.
  void take_back(std::int64_t step);
  /// Whether --save-minutes have passed. Only rank 0 says so.
  bool is_due();
  /// Calls `edit`, which changes the state of the step that was last noted, and returns the frozen weights
  /// that it has altered.
  void change(const std::function<std::set<int>()>& edit);
  /// The step that was last noted, unless it is saved.
  void save();
  /// For the rank that fails: has all ranks save that step.
  void rescue();

 private:
  struct Noted {
    FinishedStep step;
    Position position;
    /// On a GPU, the end of its update.
    std::optional<c10::Event> updated;
  };

  void go_back_to(std::int64_t step);
  void rescue_for_another(const std::stop_token& stop);
  void save_for_rescue();
  void save_while_locked();

  const Job& job_;
  RankLoop& loop_;
  Trainer& trainer_;
  Pulse& pulse_;
  const Caller& caller_;
  CheckpointStore store_;
  bool saves_by_clock_;
  std::int64_t resumed_step_;
  std::chrono::steady_clock::time_point due_since_ = std::chrono::steady_clock::now();

  std::mutex mutex_;
  std::condition_variable_any noted_;
  Noted finished_;
  Noted before_;
  std::int64_t saved_step_;
  ShardWriter writer_;
  std::jthread rescuer_;
};

}  // namespace baton
