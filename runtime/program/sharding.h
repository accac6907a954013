#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "runtime/program/program.h"

// The policy of sharding, on plain lists. The compiler follows it, and so does the converter of old
// artifacts.
namespace baton {

/// The mode that takes effect. The modes beyond `optimizer` exchange data within functions, so they need as
/// many replicas of every stage.
Sharding effective_sharding(Sharding asked, const std::vector<int>& replicas);

/// Gives a unit to each weight that `mode` shards. `holders` has each weight's stages.
void assign_units(std::vector<Weight>& weights, const std::vector<std::set<int>>& holders, Sharding mode);

/// A function's read of a sharded weight, or its addition to one's gradient.
struct UnitUse {
  /// Of the instruction.
  std::size_t position = 0;
  int unit = 0;
  bool accumulates = false;
};

/// A `shard` instruction, to go before the instruction at `position`.
struct UnitMove {
  std::size_t position = 0;
  std::string name;
  int unit = 0;
};

/// Each unit is fetched while the one before it is in use. The result ascends by position, as `uses` must.
std::vector<UnitMove> plan_moves(const std::vector<UnitUse>& uses, Sharding mode);

}  // namespace baton
