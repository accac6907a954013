#pragma once

#include "runtime/job/run_options.h"

namespace baton {

/// Makes an evaluation prepare and number its data as the training of its weights did, unless flags say
/// otherwise. A resumed run keeps the order of its classes.
void recall_training(RunOptions& options);

}  // namespace baton
