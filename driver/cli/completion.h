#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace baton {

/// A script that makes `shell`, which is bash, zsh or fish, complete the commands and their flags.
std::string completion_script(const CLI::App& app, const std::string& shell);

/// Each command's flags as JSON, from which the Python package's keywords are generated.
std::string flag_schema(const CLI::App& app);

}  // namespace baton
