#pragma once

#include "runtime/launch/run_options.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace baton {

/// Adds every flag of `baton run`, `--data` too. `options` must outlive the parsing.
void add_run_flags(CLI::App& command, RunOptions& options);

}  // namespace baton
