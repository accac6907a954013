#pragma once

namespace baton {

/// From now on SIGTERM and its kin only ask for a stop, and a closed pipe ends nothing.
void catch_stop_signals();
/// Keeps those signals from the calling thread, and from a program that it executes, or lets them through.
void block_stop_signals(bool blocked);

bool stop_is_requested();
/// Whether Ctrl-C was pressed again.
bool stop_is_urgent();

}  // namespace baton
