#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "driver/options.h"
#include "runtime/app/job/run_options.h"

// Each prints to standard output, and throws a UserError where the user is at fault.
namespace baton {

/// Writes the artifact and prints the plan.
void compile(const CompileOptions& options, const std::filesystem::path& artifact);

/// As `train` would, for ranks that are running already.
void compile_for_run(const CompileOptions& options, const std::filesystem::path& artifact);

/// Prints the IR after one of `kCompilerPhases`.
void print_phase(const CompileOptions& options, const std::string& phase);

/// What can be told without the model and the data.
void check_training_flags(const CompileOptions& options, const RunOptions& run_options);

/// Returns the exit status.
int train(const CompileOptions& options, const RunOptions& run_options,
          const std::optional<std::filesystem::path>& kept_artifact);

/// Returns the exit status.
int check(CompileOptions options, const RunOptions& run_options);

struct PlanViews {
  bool json = false;
  /// Where to write the page, if at all.
  std::filesystem::path html;
  /// The user's command line as one of `baton compile`, without the flags that a layout settles.
  std::string command;
};

void print_plans(const CompileOptions& options, const PlanViews& views);

/// Without `threads`, a rank gets its share of this machine's cores.
void profile(const CompileOptions& given, std::optional<int> threads, const std::filesystem::path& table);

}  // namespace baton
