#pragma once

#include <optional>
#include <string>

#include "runtime/app/job/run_options.h"
#include "runtime/engine/optim/options.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/program/artifact/artifact.h"

namespace baton {

/// The texts of an artifact with a `torch.optim.Optimizer`: its trace, and a file of any state that it had.
inline constexpr const char* kOptimizerText = "optimizer";
inline constexpr const char* kOptimizerStateText = "optimizer state";

/// Fills in the optimizer's name and learning rate, unless the artifact's own is to train. Throws a UserError
/// for a flag that this would ignore.
RunOptions with_optimizer(RunOptions options, const Artifact& artifact);

/// Without the schedule. `options` are from `with_optimizer`.
UpdateOptions optimizer_options(const RunOptions& options, const Artifact& artifact);

/// The state that the artifact's optimizer starts with.
Checkpoint initial_state(const Artifact& artifact);

}  // namespace baton
