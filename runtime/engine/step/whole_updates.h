#pragma once

#include <functional>
#include <map>
#include <vector>

#include "runtime/engine/step/rank_loop.h"

namespace baton {

/// Brings each weight that is spread over ranks to one of them, its owner, for an update that needs it whole.
/// The loop must outlive it.
class WholeUpdates {
 public:
  using Apply = std::function<void(int weight, const at::Tensor& value, const at::Tensor& gradient)>;

  /// All ranks make theirs together, with the same `weights`.
  WholeUpdates(RankLoop& loop, const std::vector<int>& weights);

  /// The weights that this rank owns.
  std::vector<int> owned() const;
  /// Calls `apply` for each of them, and gives every shard its new elements. All ranks call it together.
  void run(const Apply& apply);

 private:
  /// A WeightShard of any rank.
  struct Shard {
    int rank;
    int weight;
    std::int64_t first;
    std::int64_t count;
    bool primary;
  };

  struct Spread {
    int weight = 0;
    int owner = 0;
    std::vector<Shard> shards;
  };

  /// Undefined on all ranks but the owner.
  at::Tensor gather(const Spread& spread, at::Tensor WeightShard::* member);
  void scatter(const Spread& spread, const at::Tensor& whole);

  RankLoop& loop_;
  std::map<int, const WeightShard*> own_;
  /// No rank owns two weights of a round, so the owners work at the same time.
  std::vector<std::vector<Spread>> rounds_;
};

}  // namespace baton
