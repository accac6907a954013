#pragma once

#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// Who holds, reads and reports what. Holders, writers and readers are those with the same part of the split
/// weights as `rank`, and the same experts. Lists of ranks ascend.
struct Roles {
  /// Throws if several ranks hold a trained weight and do not sum its gradient, since they would drift apart.
  explicit Roles(const Program& program, int rank = 0);

  /// The weights of the model's state that never change, as far as they fall to `rank` in a checkpoint.
  std::vector<int> fixed_weights_of(const Program& program, int rank) const;

  /// By weight: the ranks that have a copy. There are none for a weight that the model does not use.
  std::vector<std::vector<int>> holders;
  /// By weight: the ranks that change a buffer.
  std::vector<std::vector<int>> writers;
  /// By weight: whether training changes it.
  std::vector<bool> changing;
  /// By input: the ranks that read it.
  std::vector<std::vector<int>> readers;

  /// The names of all metrics. The first is "loss".
  std::vector<std::string> metrics = {"loss"};
  /// A program that only predicts may have none.
  bool has_loss = false;
  /// The ranks that report any of them. Each is the first rank of its replica.
  std::vector<int> reporters;
};

}  // namespace baton
