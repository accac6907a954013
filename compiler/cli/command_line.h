#pragma once

namespace baton {

/// Carries out one call of `baton`, and returns its exit status.
int run_command_line(int count, const char* const* arguments);

}  // namespace baton
