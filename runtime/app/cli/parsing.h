#pragma once

#include <CLI/CLI.hpp>
#include <optional>

namespace baton {

/// The long flags, such as `--lr`.
std::vector<std::string> flags_of(const CLI::App& command);

/// Adds `--config FILE` to a command that `parse_command_line` will parse.
void add_config_flag(CLI::App& command);

/// Parses the words, and then what `--config` adds to them. Returns an exit status if it has only printed
/// help. Throws a UserError, with the nearest name for a misspelt one.
std::optional<int> parse_command_line(CLI::App& app, int count, const char* const* words);

}  // namespace baton
