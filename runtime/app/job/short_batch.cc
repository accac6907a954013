#include "runtime/app/job/short_batch.h"

#include <fmt/format.h>

#include <map>

namespace baton {
namespace {

/// A replica without samples would miss a change that all others make.
std::string buffer_without_samples(const Program& program, std::int64_t samples) {
  for (const auto& rank : program.ranks) {
    std::map<std::string, bool> has_samples;
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::call || action.microbatch < 0) continue;
      for (const Instruction& write : program.functions[action.index].instructions) {
        if (write.writes_after_step())
          has_samples[write.name] |= program.samples_of(action.microbatch, samples).count > 0;
      }
    }
    for (const auto& [buffer, is_written] : has_samples) {
      if (!is_written) return buffer;
    }
  }
  return "";
}

}  // namespace

std::string what_bars_batch(const Program& program, std::int64_t samples, bool trains) {
  if (samples == program.batch_size) return "";
  if (!program.whole_batches_only.empty() || !trains) return program.whole_batches_only;
  if (samples < program.least_microbatch_size)
    return fmt::format("the model needs at least {} samples at a time", program.least_microbatch_size);
  const std::string buffer = buffer_without_samples(program, samples);
  return buffer.empty() ? "" : "that leaves none for a replica that must update the buffer " + buffer;
}

}  // namespace baton
