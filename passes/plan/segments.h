#pragma once

#include <cstdint>
#include <vector>

#include "passes/plan/chain.h"
#include "passes/schedule/pipeline.h"

namespace baton {

/// The place where each chunk starts, and then the chain's end.
using Bounds = std::vector<int>;

/// A chain seen only at the places where it may be cut. Place 0 is its start and `last_place()` its end.
class Segments {
 public:
  /// `named_cuts` are blocks. They are places even where `can_cut` is false.
  Segments(const Chain& chain, const std::vector<int>& named_cuts);

  int last_place() const { return static_cast<int>(places_.size()) - 1; }
  int block_at(int place) const { return places_[place].block; }
  /// Whether the user asked for a cut there.
  bool is_named(int place) const { return places_[place].named; }
  /// From 0 at the outermost modules' boundaries to 1 deep inside them.
  double obscurity(int place) const { return places_[place].obscurity; }

  /// The cost of a chunk that reaches from one place to a later one.
  ChunkCost between(int first, int last) const {
    const Place& from = places_[first];
    const Place& to = places_[last];
    return {.forward_seconds = to.sum.forward_seconds - from.sum.forward_seconds,
            .backward_seconds = to.sum.backward_seconds - from.sum.backward_seconds,
            .weight_seconds = to.sum.weight_seconds - from.sum.weight_seconds,
            .update_seconds = to.sum.update_seconds - from.sum.update_seconds,
            .summing_seconds = to.sum.summing_seconds - from.sum.summing_seconds,
            .crossing_seconds = from.crossing_seconds,
            .tied_seconds = from.tied_seconds,
            .state_bytes = to.sum.state_bytes - from.sum.state_bytes,
            .bytes_until_backward =
                to.sum.bytes_until_backward - from.sum.bytes_until_backward + from.entry_bytes,
            .bytes_until_weight = to.sum.bytes_until_weight - from.sum.bytes_until_weight,
            .bytes_during_backward = from.crossing_bytes + to.crossing_bytes};
  }

 private:
  struct Place {
    int block = 0;
    bool named = false;
    double obscurity = 0;
    double crossing_seconds = 0;
    double tied_seconds = 0;
    std::int64_t crossing_bytes = 0;
    std::int64_t entry_bytes = 0;
    /// Over all earlier blocks.
    ChunkCost sum = {};
  };

  std::vector<Place> places_;
};

}  // namespace baton
