#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/program/function.h"

namespace baton {

enum class ChunkPlacement : std::uint8_t {
  round_robin,
  /// Down the stages and back up, so that stage 0 holds the first and the last of two chunks.
  v,
};

/// The stage of each of the `stages * chunks_per_stage` chunks.
std::vector<int> place_chunks(ChunkPlacement placement, int stages, int chunks_per_stage);

/// What a chunk costs for one micro-batch. The fields are sums of those of `Block`.
struct ChunkCost {
  double forward_seconds = 0;
  double backward_seconds = 0;
  double weight_seconds = 0;
  double update_seconds = 0;
  double summing_seconds = 0;
  /// These two are about the cut just before the chunk.
  double crossing_seconds = 0;
  double tied_seconds = 0;

  std::int64_t state_bytes = 0;
  std::int64_t bytes_until_backward = 0;
  std::int64_t bytes_until_weight = 0;
  /// Recomputed values and the gradients' messages.
  std::int64_t bytes_during_backward = 0;

  double seconds(Phase phase) const {
    if (phase == Phase::forward) return forward_seconds;
    return phase == Phase::backward ? backward_seconds : weight_seconds;
  }

  /// How much more the stage holds after a task than before it.
  std::int64_t growth(Phase phase) const {
    if (phase == Phase::forward) return bytes_until_backward;
    return phase == Phase::backward ? bytes_until_weight - bytes_until_backward : -bytes_until_weight;
  }

  /// How much more the stage holds at most while a task runs.
  std::int64_t surge(Phase phase) const {
    return std::max<std::int64_t>(growth(phase), 0) + (phase == Phase::backward ? bytes_during_backward : 0);
  }
};

/// A model that has been cut and placed.
struct Pipeline {
  int stages = 1;
  int microbatches = 1;
  std::vector<int> stage_of_chunk;
  std::vector<ChunkCost> chunks;
  /// Whether all ranks wait for each other before they update.
  bool ranks_meet = false;
  /// All Fs come first and keep their activations, so that the whole region needs no pass of its own.
  bool skips_summing = false;

  int chunk_count() const { return static_cast<int>(stage_of_chunk.size()); }

  /// The time from the end of a chunk's F or B until its micro-batch can go on.
  double latency_after(int chunk, Phase phase) const {
    const int cut = phase == Phase::forward ? chunk + 1 : chunk;
    if (cut == 0 || cut == chunk_count() || stage_of_chunk[cut - 1] == stage_of_chunk[cut]) return 0;
    return chunks[cut].crossing_seconds;
  }

  /// For each stage: all its tasks of a step and its optimizer pass.
  std::vector<double> busy_seconds() const;
  std::vector<std::int64_t> state_bytes() const;
  /// The first forward pass, for totals or a whole region. All stages wait for its end.
  double summing_seconds() const;
};

/// A task that has no times yet.
struct Turn {
  int chunk = 0;
  Phase phase = Phase::forward;
  int microbatch = 0;
};

/// A schedule without its times: each turn comes after all that it depends on, and a stage takes its
/// turns in this order. It holds for any costs.
using Order = std::vector<Turn>;

}  // namespace baton
