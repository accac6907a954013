#pragma once

#include <set>

#include "runtime/app/job/run_options.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace baton {

/// Adds every flag of `baton run`, `--data` too. `options` must outlive the parsing.
/// With `groups`, only those of the flag table.
void add_run_flags(CLI::App& command, RunOptions& options, const std::set<std::string_view>& groups = {});

}  // namespace baton
