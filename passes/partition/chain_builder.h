#pragma once

#include <map>
#include <vector>

#include "passes/partition/block_costs.h"
#include "passes/partition/lifetimes.h"
#include "passes/partition/state_bytes.h"
#include "passes/plan/chain.h"
#include "passes/plan/outlook.h"

namespace baton {

struct ChainOptions {
  StateOptions state;
  Links links;
  /// Whether the weight phase will be part of the backward phase.
  bool joined = false;
};

/// What all stages together spend in a step on other things than the model's own arithmetic.
struct Overheads {
  double tensor_seconds = 0;
  double expert_seconds = 0;
  double replica_seconds = 0;
  double recomputing_seconds = 0;
  double summing_seconds = 0;
};

/// Describes the blocks to the planner, with the `baton.recompute` marks that they have at construction.
class ChainBuilder {
 public:
  ChainBuilder(const Blocks& blocks, BlockTimes& times);

  Chain at(std::int64_t samples, const ChainOptions& options);
  /// Takes the weights that layers repeat only once.
  FoldedChain folded_at(std::int64_t samples, const ChainOptions& options);
  Overheads overheads(std::int64_t samples, int microbatches, const ChainOptions& options);

 private:
  struct UsedWeight {
    Weight weight;
    /// The first and the last block that use it.
    int first = 0;
    int last = 0;
    /// How many it stands for.
    int copies = 1;
  };

  /// All that does not depend on the options, as for a weight phase of its own.
  Chain plain_at(std::int64_t samples);
  void add_activations(Chain& chain, std::int64_t samples) const;
  void apply(Chain& chain, const std::vector<UsedWeight>& weights, std::int64_t samples,
             const ChainOptions& options);
  void add_weight(Chain& chain, const UsedWeight& used, const ChainOptions& options) const;
  double add_gathering(Chain& chain, const std::vector<UsedWeight>& weights, std::int64_t samples,
                       const ChainOptions& options);

  const Blocks& blocks_;
  BlockTimes& times_;
  Lifetimes lifetimes_;
  std::vector<UsedWeight> weights_;
  /// One for all weights that cost the same, with block 0 as their user.
  std::vector<UsedWeight> kinds_;
  /// All that does not depend on the samples either.
  Chain base_;
  /// By block: whether a total depends on it.
  std::vector<bool> is_summed_;
  std::map<std::int64_t, FoldedChain> folded_;
};

}  // namespace baton
