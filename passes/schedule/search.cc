#include "passes/schedule/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "passes/schedule/named.h"
#include "passes/schedule/simulator.h"
#include "passes/schedule/weight_filling.h"

namespace baton {
namespace {

/// An order of Fs and Bs in which each chunk's F runs `leads[chunk]` micro-batches ahead of its B. Leads
/// never rise from chunk to chunk, so sorting by one clock respects every dependency.
Order staggered(const std::vector<double>& leads, int microbatches) {
  struct Slot {
    Turn turn;
    int tick = 0;
    double within_tick = 0;
  };
  const int chunks = static_cast<int>(leads.size());
  std::vector<Slot> slots;
  for (int move = 0; move < 2 * chunks; ++move) {
    const bool forward = move < chunks;
    const int chunk = forward ? move : (2 * chunks) - 1 - move;
    const double time = (leads[0] + (forward ? -leads[chunk] : leads[chunk])) / 2;
    slots.push_back({.turn = {chunk, forward ? Phase::forward : Phase::backward, 0},
                     .tick = static_cast<int>(time),
                     .within_tick = time - std::floor(time)});
  }
  const int ticks = slots.back().tick + microbatches;
  std::ranges::stable_sort(slots, {}, &Slot::within_tick);
  Order order;
  order.reserve(slots.size() * microbatches);
  for (int tick = 0; tick < ticks; ++tick) {
    for (const Slot& slot : slots) {
      const int microbatch = tick - slot.tick;
      if (microbatch >= 0 && microbatch < microbatches) {
        order.push_back({slot.turn.chunk, slot.turn.phase, microbatch});
      }
    }
  }
  return order;
}

/// For each chunk, the share of a micro-batch's way out and back that lies behind it.
std::vector<double> round_trip_shares(const Pipeline& pipeline) {
  std::vector<double> shares(pipeline.chunks.size());
  double seconds = 0;
  for (int chunk = pipeline.chunk_count() - 1; chunk >= 0; --chunk) {
    seconds += 2 * pipeline.latency_after(chunk, Phase::forward);
    shares[chunk] = seconds;
    seconds += pipeline.chunks[chunk].forward_seconds + pipeline.chunks[chunk].backward_seconds;
  }
  const double whole = shares[0];
  for (double& share : shares) share = whole > 0 ? share / whole : 0;
  return shares;
}

class Search {
 public:
  Search(const Pipeline& pipeline, std::optional<std::int64_t> memory)
      : pipeline_(pipeline),
        busiest_seconds_(std::ranges::max(pipeline.busy_seconds())),
        shares_(round_trip_shares(pipeline)) {
    for (const std::int64_t state : pipeline.state_bytes()) {
      room_.push_back(memory.value_or(std::numeric_limits<std::int64_t>::max()) - state);
    }
  }

  Order run() {
    const Order one_at_a_time = staggered(std::vector<double>(shares_.size()), pipeline_.microbatches);
    best_ = fill_in_weights(pipeline_, one_at_a_time, std::vector<std::int64_t>(room_.size(), -1), {});
    if (!fits(best_)) return best_;
    best_seconds_ = steady_step_seconds(pipeline_, best_);
    try_named_schedules();
    try_depths();
    return best_;
  }

 private:
  void try_named_schedules() {
    const int chunks_per_stage = pipeline_.chunk_count() / pipeline_.stages;
    for (const NamedSchedule& named : named_schedules()) {
      if (chunks_per_stage < named.least_chunks || chunks_per_stage > named.most_chunks ||
          place_chunks(named.placement, pipeline_.stages, chunks_per_stage) != pipeline_.stage_of_chunk) {
        continue;
      }
      Order order = named.order(pipeline_.stages, chunks_per_stage, pipeline_.microbatches);
      consider(order);
      std::erase_if(order, [](const Turn& turn) { return turn.phase == Phase::weight; });
      try_skeleton(order);
    }
  }

  /// The depth is how many micro-batches the first chunk has in flight.
  void try_depths() {
    int deepest = 1;
    for (int too_deep = pipeline_.microbatches + 1; too_deep - deepest > 1;) {
      const int depth = (deepest + too_deep) / 2;
      (fits(fill_in_weights(pipeline_, at_depth(depth), room_, {})) ? deepest : too_deep) = depth;
    }
    std::vector<int> depths = {deepest, deepest - 1, deepest - 2};
    for (const int halves : {2, 3, 4, 5, 6})
      depths.push_back(std::min(deepest, halves * pipeline_.stages / 2));
    std::ranges::sort(depths);
    depths.erase(std::ranges::unique(depths).begin(), depths.end());
    for (const int depth : depths) {
      if (depth >= 1) try_skeleton(at_depth(depth));
    }
  }

  Order at_depth(int depth) const {
    std::vector<double> leads(shares_.size());
    double most = depth - 0.5;
    for (int chunk = 0; chunk < pipeline_.chunk_count(); ++chunk) {
      // A stage that is short of memory holds back the later chunks, but not the earlier ones.
      const std::int64_t each = pipeline_.chunks[chunk].bytes_until_backward;
      const std::int64_t spare =
          room_[pipeline_.stage_of_chunk[chunk]] - pipeline_.chunks[chunk].surge(Phase::backward);
      if (each > 0) most = std::min(most, static_cast<double>(std::max<std::int64_t>(spare / each, 1)) - 0.5);
      leads[chunk] = std::min(most, 0.5 + ((depth - 1) * shares_[chunk]));
    }
    return staggered(leads, pipeline_.microbatches);
  }

  void try_skeleton(const Order& skeleton) {
    // No filling beats the skeleton with Ws that take no time, followed by the one last W.
    Pipeline weightless = pipeline_;
    for (ChunkCost& chunk : weightless.chunks) chunk.weight_seconds = 0;
    weightless.chunks[0].update_seconds += pipeline_.chunks[0].weight_seconds;
    const double bound = std::max(busiest_seconds_, steady_step_seconds(weightless, skeleton));
    for (const double share : {0.0, 0.25, 0.5, 0.75, 0.95}) {
      for (const bool spends_slack : {false, true}) {
        if (bound * (1 + 1e-9) >= best_seconds_) return;
        const FillingRule rule{.target_seconds = bound + (share * (best_seconds_ - bound)),
                               .spends_slack = spends_slack};
        // Every rule runs all the Ws that memory asks for, so a skeleton fits under all of them or none.
        if (!consider(fill_in_weights(pipeline_, skeleton, room_, rule))) return;
      }
    }
  }

  bool fits(const Order& order) const {
    return std::ranges::equal(peak_activation_bytes(pipeline_, order), room_, std::less_equal());
  }

  /// Keeps the order if it is the best so far. Returns whether it fits.
  bool consider(const Order& order) {
    if (!fits(order)) return false;
    const double seconds = steady_step_seconds(pipeline_, order);
    if (seconds < best_seconds_) {
      best_seconds_ = seconds;
      best_ = order;
    }
    return true;
  }

  const Pipeline& pipeline_;
  double busiest_seconds_;
  std::vector<double> shares_;
  std::vector<std::int64_t> room_;
  Order best_;
  double best_seconds_ = 0;
};

}  // namespace

Order search_order(const Pipeline& pipeline, std::optional<std::int64_t> memory) {
  return Search(pipeline, memory).run();
}

}  // namespace baton
