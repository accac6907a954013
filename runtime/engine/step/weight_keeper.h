#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/engine/executor/executor.h"
#include "runtime/engine/executor/weight_store.h"
#include "runtime/engine/step/roles.h"
#include "runtime/engine/transport/transport.h"
#include "runtime/io/weights/weight_source.h"
#include "runtime/program/program.h"

namespace baton {

/// The elements of a trained weight that one rank updates.
struct WeightShard {
  int weight = 0;
  /// Where the shard starts in the flattened weight, or in the rank's part of a split one.
  std::int64_t first = 0;
  /// Both have the master's type, are flat and not empty, and stay at their addresses.
  at::Tensor value;
  at::Tensor gradient;
  /// The same elements in the computed type, where that is another.
  at::Tensor narrow;
  /// Of all ranks that update the same elements, one counts them in norms and saves them.
  bool primary = false;
};

/// What a keeper is made from. The program, the roles and the transport must outlive it.
struct RankContext {
  const Program& program;
  const Roles& roles;
  Transport& transport;
  c10::Device device;

  /// Where the rank's experts start in a flattened weight, or in its part of a split one.
  std::int64_t first_held(int weight) const {
    const Weight& held = program.weights[weight];
    return held.placement.expert_part(program.ranks[transport.rank()].replica) * held.kept_type().elements(0);
  }
};

/// Holds a rank's weights and gradients, and keeps them in step with the other ranks'.
class WeightKeeper {
 public:
  /// Loads the weights that the rank holds, apart from the trained ones and all others in a unit.
  WeightKeeper(const RankContext& context, const WeightSource& source);
  WeightKeeper(const WeightKeeper&) = delete;
  WeightKeeper& operator=(const WeightKeeper&) = delete;
  virtual ~WeightKeeper() = default;

  WeightStore& store() { return store_; }
  const std::vector<WeightShard>& shards() const { return shards_; }
  /// The most bytes of parameters, masters and gradients that the rank has held at once.
  std::int64_t peak_bytes() const { return frozen_bytes_ + own_peak_bytes(); }

  virtual void at_all_reduce(int /*action*/, Executor& /*executor*/) {}
  /// Makes the shards' gradients the whole batch's.
  virtual void finish_gradients(Executor& executor) = 0;
  /// The half-precision reads of trained weights are made again at their next use.
  void forget_casts();
  /// Makes the store's values those of the updated shards.
  void after_update();
  /// Loads those of `weights` again that the rank holds. All ranks call it together.
  void reload(const std::vector<int>& weights, const WeightSource& source);

 protected:
  /// Of what the derived keeper has loaded.
  virtual std::int64_t own_peak_bytes() const = 0;
  virtual void spread_update() {}
  /// The rank's shard of a frozen weight in a unit.
  virtual void reload_frozen(int /*weight*/, const WeightSource& /*source*/) {}

  const RankContext& context() const { return context_; }
  /// The trained weights that the rank holds, ascending.
  const std::vector<int>& trained() const { return trained_; }
  void add_shard(WeightShard shard);

 private:
  RankContext context_;
  WeightStore store_;
  std::vector<int> trained_;
  std::vector<WeightShard> shards_;
  std::int64_t frozen_bytes_ = 0;
};

/// Keeps whole copies, and sums their gradients at the program's `all_reduce` actions.
std::unique_ptr<WeightKeeper> keep_whole_weights(const RankContext& context, const WeightSource& source);

}  // namespace baton
