#include "passes/plan/segments.h"

#include <algorithm>
#include <limits>

namespace baton {

Segments::Segments(const Chain& chain, const std::vector<int>& named_cuts) : places_(1) {
  int outermost = std::numeric_limits<int>::max();
  for (std::size_t i = 1; i < chain.size(); ++i) {
    if (chain[i].can_cut) outermost = std::min(outermost, chain[i].cut_depth);
  }
  constexpr double depths_told_apart = 3;
  ChunkCost sum;
  for (int i = 0; i < std::ssize(chain); ++i) {
    const Block& block = chain[i];
    const bool named = std::ranges::binary_search(named_cuts, i);
    if (i > 0 && (named || block.can_cut)) {
      places_.push_back(
          {.block = i,
           .named = named,
           .obscurity = named ? 0 : std::min(1.0, (block.cut_depth - outermost) / depths_told_apart),
           .crossing_seconds = block.crossing_seconds,
           .tied_seconds = block.tied_seconds,
           .crossing_bytes = block.crossing_bytes,
           .entry_bytes = block.entry_bytes,
           .sum = sum});
    }
    sum.forward_seconds += block.forward_seconds;
    sum.backward_seconds += block.backward_seconds;
    sum.weight_seconds += block.weight_seconds;
    sum.update_seconds += block.update_seconds;
    sum.summing_seconds += block.summing_seconds;
    sum.state_bytes += block.state_bytes;
    sum.bytes_until_backward += block.bytes_until_backward;
    sum.bytes_until_weight += block.bytes_until_weight;
  }
  if (!chain.empty()) places_.front().entry_bytes = chain.front().entry_bytes;
  places_.push_back({.block = static_cast<int>(chain.size()), .sum = sum});
}

}  // namespace baton
