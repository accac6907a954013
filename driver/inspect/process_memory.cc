#include "driver/inspect/process_memory.h"

#include <algorithm>

#include "runtime/program/rings.h"

namespace baton {
namespace {

/// What a rank with no tensors takes, as the benchmark `pretrained` prints it.
constexpr std::int64_t kRuntimeBytes = 78 << 20;
constexpr std::size_t kMostRanksOfHost = 256;

}  // namespace

std::vector<std::int64_t> process_bytes(const Summary& summary, const Program& program) {
  if (program.device != "cpu" || program.ranks.size() > kMostRanksOfHost) return {};
  const RingSizes rings = ring_sizes(program);
  std::vector<std::int64_t> bytes(summary.stages.size());
  for (std::size_t rank = 0; rank < rings.size(); ++rank) {
    const int stage = program.ranks[rank].stage;
    std::int64_t total = kRuntimeBytes + summary.stages.at(stage).peak_bytes;
    for (std::size_t peer = 0; peer < rings.size(); ++peer)
      if (peer != rank) total += static_cast<std::int64_t>(rings[rank][peer] + rings[peer][rank]);
    bytes[stage] = std::max(bytes[stage], total);
  }
  return bytes;
}

}  // namespace baton
