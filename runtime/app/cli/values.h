#pragma once

#include <CLI/CLI.hpp>

// CLI11 alone would read 010 as 8, 0,001 as 1 and nothing as 0. These are for `Option::transform`.
namespace baton {

CLI::Validator whole_number();
CLI::Validator real_number();
/// Expands `~/`, which the shell leaves alone after `=` and in a configuration.
CLI::Validator typed_path();

}  // namespace baton
