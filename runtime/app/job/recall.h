#pragma once

#include "runtime/app/job/run_options.h"

namespace baton {

/// Makes an evaluation prepare and number its data as the training of its weights did, unless flags say
/// otherwise. Training that goes on from a checkpoint or from weights keeps their classes and columns.
void recall_training(RunOptions& options);

}  // namespace baton
