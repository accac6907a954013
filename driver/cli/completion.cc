#include "driver/cli/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/app/cli/parsing.h"

namespace baton {

std::string completion_script(const CLI::App& app, const std::string& shell) {
  std::string script;
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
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

}  // namespace baton
