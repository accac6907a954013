#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// The time that a rank spent on one of its actions. For a receive, that is the wait for the message.
struct Span {
  std::int64_t step = 0;
  /// The index in RankProgram::actions.
  std::int64_t action = 0;
  /// In nanoseconds of the steady clock, which the processes of a host share.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// How many steps a trace may hold and still be small enough for a viewer. At least one.
std::int64_t most_traced_steps(const Program& program);

/// Writes Chrome's JSON trace format, which Perfetto opens. `spans` has one list for each rank.
void write_trace(const std::filesystem::path& path, const Program& program,
                 const std::vector<std::vector<Span>>& spans);

}  // namespace baton
