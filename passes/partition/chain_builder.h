#pragma once

#include <cstdint>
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
  ChainBuilder(const Units& units, const CostModel& costs, ChainOptions options);

  Chain at(std::int64_t rows) const;

 private:
  void add_weights();
  void add_exchanges(Chain& chain) const;
  void add_activations(Chain& chain, std::int64_t rows) const;

  const Units& units_;
  const CostModel& costs_;
  ChainOptions options_;
  Lifetimes lifetimes_;
  /// All that does not depend on the rows.
  Chain base_;
  /// By unit, what sharding takes in each micro-batch: to gather its weights once, and to scatter their gradients.
  std::vector<double> gather_seconds_;
  std::vector<double> scatter_seconds_;
};

}  // namespace baton
