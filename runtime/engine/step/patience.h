#pragma once

#include <cstdint>
#include <limits>

namespace baton {

/// Follows the validation loss. It changes alike on all ranks.
struct Patience {
  double best_loss = std::numeric_limits<double>::infinity();
  std::int64_t validations_since_best = 0;
  /// The latest step's epoch while that step is still to be validated, and else 0.
  std::int64_t due_in_epoch = 0;

  /// Returns whether `loss` is the best so far.
  bool after_validation(double loss) {
    due_in_epoch = 0;
    ++validations_since_best;
    if (loss < best_loss) *this = {.best_loss = loss};
    return validations_since_best == 0;
  }
};

}  // namespace baton
