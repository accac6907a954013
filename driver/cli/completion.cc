#include "driver/cli/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "runtime/app/cli/parsing.h"

namespace baton {

std::string completion_script(const CLI::App& app, const std::string& shell) {
  std::string script;
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_group().empty()) continue;
    names.push_back(command->get_name());
    script += fmt::format(
        fmt::runtime(shell == "fish" ? "complete -c baton -n '__fish_seen_subcommand_from {}' -a '{}'\n"
                                     : "    {}) words='{}' ;;\n"),
        command->get_name(), fmt::join(flags_of(*command), " "));
  }
  if (shell == "fish")
    return fmt::format("complete -c baton -n __fish_use_subcommand -f -a '{}'\n{}", fmt::join(names, " "),
                       script);
  return fmt::format(R"script({}_baton() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} words=
  case ${{COMP_WORDS[1]}} in
{}  esac
  [[ $typed == -* ]] || words=
  ((COMP_CWORD > 1)) || words='{}'
  COMPREPLY=($(compgen -W "$words" -- "$typed"))
}}
complete -o default -F _baton baton
)script",
                     shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "", script,
                     fmt::join(names, " "));
}

std::string flag_schema(const CLI::App& app) {
  nlohmann::json schema;
  for (const CLI::App* command : app.get_subcommands({})) {
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_lnames().empty() || option->get_group().empty()) continue;
      schema[command->get_name()][option->get_lnames().front()] = {
          {"group", option->get_group()},
          {"value", option->get_type_name()},
          {"is_switch", option->get_expected_min() == 0},
          {"repeats", option->get_items_expected_max() > 1},
          {"help", option->get_description()}};
    }
  }
  return schema.dump();
}

}  // namespace baton
