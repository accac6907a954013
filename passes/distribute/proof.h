#pragma once

#include <optional>
#include <string>

#include "runtime/program/program.h"

namespace baton {

/// Proves that the ranks' programs run to their end under NCCL's rules: there are no tags, and a send,
/// a receive or a collective may block its rank until the peers have reached theirs. Also proves that
/// each message agrees in slot and micro-batch at both ends, and that each slot is filled before it is used.
/// Returns what is wrong, or nothing.
std::optional<std::string> find_fault(const Program& program);

}  // namespace baton
