#include "runtime/app/cli/runner_command.h"

#include <CLI/CLI.hpp>
#include <filesystem>

#include "runtime/app/cli/parsing.h"
#include "runtime/app/cli/run_flags.h"
#include "runtime/app/job/recall.h"
#include "runtime/app/launch/kernel_check.h"
#include "runtime/app/launch/rank_process.h"
#include "runtime/app/launch/run.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/changes.h"

namespace baton {

int runner_command(int count, char** words) {
  if (is_kernel_check()) return run_kernel_check();
  explain_bus_errors();
  CLI::App command("Trains a compiled Baton model. It is `baton run` without the compiler.", "baton-run");
  std::filesystem::path artifact;
  RunOptions options;
  command.add_option("artifact", artifact, "The file that `baton compile` wrote")
      ->type_name("FILE")
      ->required();
  add_run_flags(command, options);
  add_config_flag(command);
  command.footer("Example: baton-run model.baton --data train.safetensors --epochs 5 --out run");
  return exit_status_of([&] {
    if (const std::optional<int> status = parse_command_line(command, count, words)) return *status;
    recall_training(options);
    if (is_one_rank(options)) run_one_rank(artifact, options);
    return run(artifact, options);
  });
}

}  // namespace baton
