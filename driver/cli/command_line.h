#pragma once

namespace baton {

/// Carries out one call of `baton`, and returns its exit status.
int run_command_line(int count, const char* const* arguments);

/// The same, but it throws what went wrong instead of printing it.
int carry_out_command_line(int count, const char* const* arguments);

}  // namespace baton
