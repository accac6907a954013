#pragma once

#include <CLI/CLI.hpp>

#include "driver/options.h"
#include "runtime/app/job/run_options.h"

namespace baton {

/// Adds the model and the flags that `compile` shares with `train`. `options` must outlive the parsing.
void add_compile_flags(CLI::App& command, CompileOptions& options);

/// For a command without the flags of `run`: adds those of them that a plan depends on.
void add_planning_flags(CLI::App& command, CompileOptions& options, RunOptions& run);

/// Copies what a plan depends on.
void plan_for_run(CompileOptions& options, const RunOptions& run);

/// The flags of the compilation that a parsed command was given, as lines of TOML.
std::string compile_config_text(const CLI::App& command);

}  // namespace baton
