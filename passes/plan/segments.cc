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
    const Unit& unit = chain[i];
    const bool named = std::ranges::binary_search(named_cuts, i);
    if (i > 0 && (named || unit.can_cut)) {
      places_.push_back(
          {.unit = i,
           .named = named,
           .obscurity = named ? 0 : std::min(1.0, (unit.cut_depth - outermost) / depths_told_apart),
           .crossing_seconds = unit.crossing_seconds,
           .tied_seconds = unit.tied_seconds,
           .crossing_bytes = unit.crossing_bytes,
           .entry_bytes = unit.entry_bytes,
           .sum = sum});
    }
    sum.forward_seconds += unit.forward_seconds;
    sum.backward_seconds += unit.backward_seconds;
    sum.weight_seconds += unit.weight_seconds;
    sum.update_seconds += unit.update_seconds;
    sum.summing_seconds += unit.summing_seconds;
    sum.state_bytes += unit.state_bytes;
    sum.bytes_until_backward += unit.bytes_until_backward;
    sum.bytes_until_weight += unit.bytes_until_weight;
  }
  if (!chain.empty()) places_.front().entry_bytes = chain.front().entry_bytes;
  places_.push_back({.unit = static_cast<int>(chain.size()), .sum = sum});
}

}  // namespace baton
