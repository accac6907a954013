#include "runtime/app/job/short_batch.h"

#include <fmt/format.h>

#include <map>

namespace baton {
namespace {

/// A replica without rows would miss a change that all others make.
std::string buffer_without_rows(const Program& program, std::int64_t rows) {
  for (const auto& rank : program.ranks) {
    std::map<std::string, bool> has_rows;
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::call || action.microbatch < 0) continue;
      for (const Instruction& write : program.functions[action.index].instructions) {
        if (write.writes_after_step())
          has_rows[write.name] |= program.rows_of(action.microbatch, rows).count > 0;
      }
    }
    for (const auto& [buffer, is_written] : has_rows) {
      if (!is_written) return buffer;
    }
  }
  return "";
}

}  // namespace

std::string what_bars_batch(const Program& program, std::int64_t rows, bool trains) {
  if (rows == program.batch_size) return "";
  if (!program.whole_batches_only.empty() || !trains) return program.whole_batches_only;
  if (rows < program.least_microbatch_rows)
    return fmt::format("the model needs at least {} rows at a time", program.least_microbatch_rows);
  const std::string buffer = buffer_without_rows(program, rows);
  return buffer.empty() ? "" : "that leaves none for a replica that must update the buffer " + buffer;
}

}  // namespace baton
