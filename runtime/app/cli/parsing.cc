#include "runtime/app/cli/parsing.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "runtime/app/cli/values.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"
#include "runtime/base/text/text_file.h"

namespace baton {
namespace {

using Words = std::vector<std::string>;

std::string flag_in(const std::string& word) { return word.substr(0, word.find('=')); }

std::string help_on(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  return fmt::format("see `{}{} --help`", parent != nullptr ? parent->get_name() + " " : "",
                     command.get_name());
}

const CLI::App& chosen_command(CLI::App& app, const Words& words) {
  const std::vector<const CLI::App*> commands = std::as_const(app).get_subcommands({});
  if (commands.empty() || words.empty() || words[0].starts_with('-')) return app;
  Words names;
  for (const CLI::App* command : commands) {
    if (command->get_name() == words[0]) return *command;
    names.push_back(command->get_name());
  }
  throw UserError(fmt::format("there is no command '{}'", words[0]),
                  fmt::format("did you mean {}? {}", nearest_name(words[0], names), help_on(app)));
}

void refuse_unknown_flags(const CLI::App& command, const Words& words) {
  const Words known = flags_of(command);
  for (const std::string& word : std::ranges::subrange(words.begin(), std::ranges::find(words, "--"))) {
    if (!word.starts_with("--") || std::ranges::count(known, flag_in(word)) > 0) continue;
    throw UserError(fmt::format("there is no flag {}", flag_in(word)),
                    fmt::format("did you mean {}? {}", nearest_name(flag_in(word), known), help_on(command)));
  }
}

/// An empty value is as a rule a variable that was never set.
void refuse_empty_values(const Words& words) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    const bool is_joined = word->starts_with("--") && *word == flag_in(*word) + "=";
    if (!word->empty() && !is_joined) continue;
    const std::string& flag = is_joined || word == words.begin() ? *word : word[-1];
    throw UserError(
        fmt::format("{} is empty", flag.starts_with('-') ? "the value of " + flag_in(flag) : "an argument"),
        "give it a value, or leave it out");
  }
}

void expand_paths(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (type.ends_with("FILE") || type == "PATH" || type == "DIR") option->transform(typed_path());
  }
  for (CLI::App* subcommand : command.get_subcommands({})) expand_paths(*subcommand);
}

std::vector<CLI::ConfigItem> read_config(const std::string& path) {
  constexpr std::uint64_t kLargestFile = 256 << 10;
  constexpr std::size_t kLongestTableName = 100;
  constexpr const char* kForm = "write TOML with one line for each flag, such as `lr = 0.01`";
  const TextFile file(path, "", "save it in UTF-8");
  if (file.size() > kLargestFile)
    throw UserError(path + " is larger than the 256 KiB of a configuration", kForm);
  std::stringstream lines;
  file.read_lines(1, kForm, [&](std::string_view line, std::int64_t number) {
    // The parser copies a table's name for each of its parts and keys.
    const std::string plain = CLI::detail::trim_copy(std::string(line));
    if (plain.starts_with('[') && std::min(plain.rfind(']'), plain.size()) > kLongestTableName)
      throw UserError(
          fmt::format("line {} of {} names a table in more than {} bytes", number, path, kLongestTableName),
          kForm);
    lines << line << '\n';
  });
  try {
    return CLI::ConfigTOML().from_config(lines);
  } catch (const std::exception& error) {
    throw UserError(fmt::format("cannot read {}: {}", path, error.what()), kForm);
  }
}

/// One file serves all commands, so each passes over the others' keys. The command line wins over the file.
Words words_from_config(const std::string& path, const CLI::App& app, const CLI::App& command,
                        const Words& given) {
  Words known = flags_of(command);
  for (const CLI::App* other : app.get_subcommands({}))
    std::ranges::copy(flags_of(*other), std::back_inserter(known));
  const auto is_given = [&](const std::string& flag) { return std::ranges::count(given, flag, flag_in) > 0; };
  Words words;
  for (CLI::ConfigItem item : read_config(path)) {
    // These mark the start and the end of a table.
    if (item.name == "++" || item.name == "--") continue;
    std::ranges::replace(item.name, '_', '-');
    const std::string flag = "--" + item.name;
    // A program without the compiler cannot tell that one's keys from misspelt ones, so they have a table.
    if (&app == &command && item.parents == Words{"compile"}) continue;
    if (std::ranges::count(known, flag) == 0 || flag == "--config") {
      throw UserError(fmt::format("{} has the unknown key '{:.100}'", path, item.name),
                      fmt::format("did you mean {}?", nearest_name(flag, known).substr(2)));
    }
    const bool length_is_given =
        (flag == "--steps" || flag == "--epochs") && (is_given("--steps") || is_given("--epochs"));
    if (command.get_option_no_throw(flag) == nullptr || is_given(flag) || length_is_given) continue;
    if (item.inputs.size() > 1 && command.get_option(flag)->get_items_expected_max() <= 1 &&
        command.get_option(flag)->get_expected_max() <= 1) {
      throw UserError(fmt::format("{} gives several values for {}, which takes one", path, flag),
                      "write numbers with a point and no comma, put text in quotes, and give each key once");
    }
    for (const std::string& value : item.inputs) words.push_back(fmt::format("{}={}", flag, value));
  }
  return words;
}

}  // namespace

Words flags_of(const CLI::App& command) {
  Words flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

void add_config_flag(CLI::App& command) {
  command.add_option("--config", "Takes the flags that are not given here from a TOML file")
      ->type_name("FILE");
}

std::optional<int> parse_command_line(CLI::App& app, int count, const char* const* words) {
  Words given(words + 1, words + count);
  const CLI::App& command = chosen_command(app, given);
  refuse_unknown_flags(command, given);
  refuse_empty_values(given);
  if (const auto config = std::ranges::find(given, "--config", flag_in); config != given.end()) {
    const bool joined = *config != "--config";
    if (!joined && config + 1 == given.end()) throw UserError("--config names no file", help_on(command));
    const Words more =
        words_from_config(joined ? config->substr(config->find('=') + 1) : config[1], app, command, given);
    refuse_empty_values(more);
    given.insert(config, more.begin(), more.end());
  }
  expand_paths(app);
  try {
    app.parse(Words(given.rbegin(), given.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UserError(error.what(), help_on(command));
  }
  return std::nullopt;
}

}  // namespace baton
