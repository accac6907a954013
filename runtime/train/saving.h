#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/train/trainer.h"

namespace baton {

/// Writes one rank's shares of checkpoints while training goes on. The loop and the trainer must outlive it.
class ShareWriter {
 public:
  struct Listener {
    std::function<void(std::int64_t step, const ShareFile&)> saved;
    std::function<void(const std::exception&)> failed;
  };

  /// `source` gives the weights that never change. With `only_trained`, their fingerprints stand in for them.
  /// `source` and `listener` are called on the writer's thread.
  ShareWriter(RankLoop& loop, Trainer& trainer, WeightSource source, bool only_trained, Listener listener);

  /// Waits for the last share to be written, copies the rank's state, and returns.
  void save(std::int64_t step, const std::filesystem::path& checkpoint);

 private:
  void copy_state();
  void write(const std::filesystem::path& path);

  RankLoop& loop_;
  Trainer& trainer_;
  WeightSource source_;
  bool only_trained_;
  Listener listener_;
  /// By piece name. Each save reuses the memory of the last.
  std::map<std::string, at::Tensor> copies_;
  std::jthread thread_;
};

/// Fills the optimizer's state for the rank's shares, the loss scale and the patience.
void restore_optimizer(RankLoop& loop, Trainer& trainer, const Checkpoint& checkpoint);

}  // namespace baton
