#pragma once

#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// A cell holds one slot of one micro-batch on one rank.
struct CellAccess {
  int cell = 0;
  /// Whether a later action reads this value. If not, the cell lets go of it.
  bool needed_later = false;
};

struct PlannedAction {
  /// A call's arguments, or what a send sends.
  std::vector<CellAccess> reads;
  /// A call's results, or what a receive receives.
  std::vector<CellAccess> writes;
  /// The weights to whose gradients no later call adds.
  std::vector<int> completes;
  /// Whether it is the rank's last call for its micro-batch.
  bool is_last_call = false;
  /// How many `all_reduce` actions after this call may start during it, once their gradients are whole.
  int early_sums = 0;
};

/// Where a rank keeps the values that pass between its actions, and for how long.
struct RankPlan {
  /// Throws if an action reads a slot that no earlier one has filled.
  RankPlan(const Program& program, int rank);

  /// One for each of RankProgram::actions.
  std::vector<PlannedAction> actions;
  int cells = 0;
};

}  // namespace baton
