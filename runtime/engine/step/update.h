#pragma once

#include <map>
#include <vector>

#include "runtime/engine/optim/definition.h"
#include "runtime/engine/optim/optimizer.h"
#include "runtime/engine/step/collect.h"
#include "runtime/engine/step/whole_updates.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace baton {

/// One rank's part of the optimizer, and of its state. The loop must outlive it.
///
/// Each `updates` is the count of the run's steps that have changed the weights.
class Update {
 public:
  /// All ranks make theirs together.
  Update(RankLoop& loop, const UpdateOptions& options);

  /// They count from the next `apply`.
  std::vector<Hyperparameters>& groups() { return definition_.groups; }
  /// Whether the kernels of `Optimizer` update all weights of all ranks.
  bool is_fused() const { return is_fused_; }

  /// `updates` includes this one. `rate_share` scales every learning rate, and `gradient_scale` is as for
  /// `Optimizer`. The `unused` weights keep their values and state, as those without a gradient do in
  /// PyTorch. All ranks call it together.
  void apply(std::int64_t updates, double rate_share, const at::Tensor& gradient_scale,
             const std::set<int>& unused);

  /// What this rank saves of the state.
  std::vector<Piece> state(std::int64_t updates) const;
  /// Replaces a weight's state with what `from` has under `name`, which may be nothing.
  void load(int weight, const Checkpoint& from, const std::string& name, std::int64_t updates);
  std::int64_t state_bytes() const;

 private:
  /// Of one weight that this rank updates.
  struct Entry {
    /// Null for a weight that it owns, and gathers in each step.
    const WeightShard* shard = nullptr;
    OptimizerState state;
    std::int64_t step_offset = 0;
    /// Marks the zeros that pad a split weight, where the shard has any.
    at::Tensor padding;
  };

  /// The weights of one group that have the same kernel, and are used in the same steps.
  struct Fused {
    OptimizerDefinition::Choice choice;
    std::vector<int> weights;
    Optimizer optimizer;
  };

  void add_fused(OptimizerDefinition::Choice choice, const std::vector<int>& weights);
  OptimizerOptions options_of(OptimizerDefinition::Choice choice) const;

  RankLoop& loop_;
  OptimizerDefinition definition_;
  bool is_fused_;
  WholeUpdates whole_;
  std::map<int, Entry> entries_;
  std::vector<Fused> fused_;
};

}  // namespace baton
