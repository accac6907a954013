#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/program/artifact/artifact.h"

namespace baton {

/// The text that holds a second artifact, with the model in `eval()` mode for the same ranks. Those of its
/// weights that the first has too are on the meta device.
inline constexpr const char* kEvalProgramText = "eval";
/// The text that says why the model cannot be evaluated.
inline constexpr const char* kNoEvalText = "no eval";

/// For each weight of `evaluation`, the index of the same in `training`. It is -1 for one that `training`
/// lacks, and for a constant that is part of the graph.
std::vector<int> shared_weights(const Program& evaluation, const Program& training);

/// Nothing if the artifact's own program serves. Throws a UserError if the model cannot be evaluated.
std::optional<Artifact> eval_program_of(const Artifact& artifact);

}  // namespace baton
