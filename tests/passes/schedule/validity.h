#pragma once

#include <string>

#include "passes/schedule/schedule.h"

namespace baton {

/// Says which promise of `Schedule` is broken. Empty if none is.
std::string broken_promise(const Schedule& schedule, int microbatches);

}  // namespace baton
