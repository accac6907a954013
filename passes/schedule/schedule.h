#pragma once

#include <vector>

#include "runtime/program/function.h"

namespace baton {

/// The F, B or W of one chunk for one micro-batch.
struct Task {
  int chunk = 0;
  Phase phase = Phase::forward;
  int microbatch = 0;
  /// Simulated seconds from the start of the step.
  double start = 0;
  double end = 0;
};

/// A chunk is a piece of the model. A stage is a place in the pipeline, and holds one or more.
struct Schedule {
  std::vector<int> stage_of_chunk;
  /// Every task of a step. Each comes after all that it depends on and after its stage's earlier tasks,
  /// and ends never decrease. F follows the previous chunk's F; B follows its own F and the next
  /// chunk's B; W follows its own B. A chunk takes its micro-batches in order within each phase.
  std::vector<Task> tasks;
};

}  // namespace baton
