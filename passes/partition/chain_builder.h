#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "passes/partition/lifetimes.h"
#include "passes/partition/state_bytes.h"
#include "passes/partition/unit_costs.h"
#include "passes/partition/units.h"
#include "passes/plan/chain.h"

namespace baton {

struct ChainOptions {
  StateOptions state;
  Links links;
  /// Whether the weight phase will be part of the backward phase.
  bool joined = false;
};

/// Describes the units to the planner, with the `baton.recompute` marks that they have at construction.
class ChainBuilder {
 public:
  ChainBuilder(const Units& units, UnitTimes& times);

  Chain at(std::int64_t rows, const ChainOptions& options);

 private:
  struct UsedWeight {
    Weight weight;
    /// The first and the last unit that use it.
    int first = 0;
    int last = 0;
  };

  /// All that does not depend on the options, as for a weight phase of its own.
  const Chain& plain_at(std::int64_t rows);
  void add_activations(Chain& chain, std::int64_t rows) const;
  void add_weights(Chain& chain, const ChainOptions& options) const;
  void add_gathering(Chain& chain, const ChainOptions& options) const;

  const Units& units_;
  UnitTimes& times_;
  Lifetimes lifetimes_;
  std::vector<UsedWeight> weights_;
  /// All that does not depend on the rows either.
  Chain base_;
  std::map<std::int64_t, Chain> plain_;
};

}  // namespace baton
