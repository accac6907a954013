#pragma once

namespace baton {

/// The command line of `baton-run`. Returns the exit status.
int runner_command(int count, char** words);

}  // namespace baton
