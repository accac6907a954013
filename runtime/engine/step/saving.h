#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <thread>

#include "runtime/engine/step/trainer.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace baton {

/// What a rank has after a step, and may lose before the next one's update. Its weights and the optimizer's
/// state last until then.
struct FinishedStep {
  std::int64_t number = 0;
  /// By weight, those that the rank saves.
  std::map<int, at::Tensor> buffers;
  LossScale loss_scale;
  Patience patience;

  static FinishedStep of(std::int64_t number, RankLoop& loop, Trainer& trainer);
};

/// Writes one rank's shards of checkpoints while training goes on. The loop and the trainer must outlive it.
class ShardWriter {
 public:
  struct Listener {
    std::function<void(std::int64_t step, const ShardFile&)> saved;
    std::function<void(const std::exception&)> failed;
  };

  /// `source` gives the weights that never change. With `only_trained`, their fingerprints stand in for them,
  /// as they do for any whose file is written to from now on.
  /// `source` and `listener` are called on the writer's thread.
  ShardWriter(RankLoop& loop, Trainer& trainer, WeightSource source, bool only_trained, Listener listener);

  /// Waits for the last shard to be written, starts copying the rank's state, and returns.
  void save(const FinishedStep& step, const std::filesystem::path& checkpoint);
  /// Until the last shard is written.
  void wait();
  /// `source` has new values for these, which no file of the run's start holds. No shard may be under way.
  void keep_whole(const std::set<int>& weights);

 private:
  void copy_state(const FinishedStep& step);
  void write(const std::filesystem::path& path);
  std::uint64_t fingerprint(int weight) const;
  /// Stores the fingerprints of those that the source no longer gives. Returns whether there were any.
  bool leave_out_changed_weights();
  void leave_out(int weight);

  RankLoop& loop_;
  Trainer& trainer_;
  WeightSource source_;
  Listener listener_;
  /// By piece name: the weights and the optimizer's state. Each save reuses the memory of the last.
  std::map<std::string, at::Tensor> state_;
  /// The counters, fingerprints and splits.
  std::map<std::string, at::Tensor> copies_;
  /// The weights that never change and are saved whole, with their fingerprints.
  std::map<int, std::uint64_t> fixed_;
  std::jthread thread_;
};

/// The loss scale and the patience.
void restore_counters(Trainer& trainer, const Checkpoint& checkpoint);
/// Those, and the optimizer's state for the rank's shards.
void restore_optimizer(RankLoop& loop, Trainer& trainer, const Checkpoint& checkpoint);

}  // namespace baton
