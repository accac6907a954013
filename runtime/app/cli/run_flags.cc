#include "runtime/app/cli/run_flags.h"

#include <CLI/CLI.hpp>

#include "runtime/app/cli/values.h"
#include "runtime/app/job/flag_table.h"

namespace baton {
namespace {

template <typename Field>
void read_strictly(CLI::Option& option) {
  if constexpr (std::is_floating_point_v<Field>) {
    option.transform(real_number());
  } else if constexpr (std::is_same_v<Field, std::uint64_t>) {
    option.transform(whole_number())->check(CLI::NonNegativeNumber.description(""));
  } else if constexpr (std::is_integral_v<Field> && !std::is_same_v<Field, char>) {
    option.transform(whole_number());
  } else if constexpr (requires { typename Field::value_type; }) {
    read_strictly<typename Field::value_type>(option);
  }
}

}  // namespace

void add_run_flags(CLI::App& command, RunOptions& options, const std::set<std::string_view>& groups) {
  visit_flags(options, [&]<typename Field>(const char* group, const Flag& flag, Field& field) {
    if (!groups.empty() && !groups.contains(group)) return;
    if constexpr (std::is_same_v<Field, bool>) {
      command.add_flag(flag.name, field, flag.help)->group(group);
    } else {
      CLI::Option* option =
          command.add_option(flag.name, field, flag.help)->group(group)->type_name(flag.value);
      read_strictly<Field>(*option);
      if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
        option->allow_extra_args(false);
      } else if constexpr (std::is_same_v<Field, std::vector<double>> ||
                           std::is_same_v<Field, std::vector<std::int64_t>>) {
        option->allow_extra_args(false)->delimiter(',');
      } else {
        option->capture_default_str();
      }
    }
  });
}

}  // namespace baton
