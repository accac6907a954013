#include "runtime/cli/run_flags.h"

#include <CLI/CLI.hpp>
#include <type_traits>

#include "runtime/launch/flag_table.h"

namespace baton {

void add_run_flags(CLI::App& command, RunOptions& options) {
  visit_flags(options, [&]<typename Field>(const char* group, const Flag& flag, Field& field) {
    if constexpr (std::is_same_v<Field, bool>) {
      command.add_flag(flag.name, field, flag.help)->group(group);
    } else {
      CLI::Option* option =
          command.add_option(flag.name, field, flag.help)->group(group)->type_name(flag.value);
      if constexpr (std::is_same_v<Field, std::vector<double>>) {
        option->delimiter(',')->expected(1, 2);
      } else {
        option->capture_default_str();
      }
    }
  });
}

}  // namespace baton
