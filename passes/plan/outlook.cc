#include "passes/plan/outlook.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "passes/plan/choices.h"
#include "passes/plan/segments.h"

namespace baton {
namespace {

/// Short-lived tensors and uneven stages take the rest of a budget.
constexpr double kUsableShare = 0.85;
/// Of ZB-H1's idle time, which chunks make shorter.
constexpr double kIdleShare = 0.5;

}  // namespace

FoldedChain fold(const Chain& chain) {
  const Segments segments(chain, {});
  const ChunkCost whole = segments.between(0, segments.last_place());
  FoldedChain folded{.sum = {.forward_seconds = whole.forward_seconds,
                             .backward_seconds = whole.backward_seconds,
                             .weight_seconds = whole.weight_seconds,
                             .summing_seconds = whole.summing_seconds,
                             .update_seconds = whole.update_seconds,
                             .state_bytes = whole.state_bytes,
                             .bytes_until_backward = whole.bytes_until_backward,
                             .bytes_until_weight = whole.bytes_until_weight},
                     .places = segments.last_place() - 1};
  const double all = whole.forward_seconds + whole.backward_seconds + whole.weight_seconds;
  std::vector<std::int64_t> crossings;
  for (int place = 0; place < segments.last_place(); ++place) {
    const ChunkCost cost = segments.between(place, place + 1);
    const double seconds = cost.forward_seconds + cost.backward_seconds + cost.weight_seconds;
    if (all > 0) folded.uneven_seconds += seconds * seconds / all / 2;
    crossings.push_back(chain[segments.block_at(place)].crossing_bytes);
  }
  // The planner prefers the narrow places.
  const auto typical = crossings.begin() + (std::ssize(crossings) / 4);
  std::ranges::nth_element(crossings, typical);
  folded.sum.crossing_bytes = *typical;
  return folded;
}

Outlook outlook_of(const PlanRequest& request,
                   const std::function<FoldedChain(std::int64_t samples)>& folded_at) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  Outlook outlook{.step_seconds = kNever};
  const double stages = request.stages;
  const double room = request.memory ? kUsableShare * static_cast<double>(*request.memory) : kNever;
  const std::vector<int> counts = microbatch_choices(request);
  for (const int microbatches : std::views::reverse(counts)) {
    const auto [whole, places, uneven_seconds] =
        folded_at((request.samples + microbatches - 1) / microbatches);
    const int count = microbatches * request.sequence_chunks;
    check_layout(request, places);
    const double state = static_cast<double>(whole.state_bytes) / stages;
    const double each = std::max(1.0, static_cast<double>(whole.bytes_until_backward) / stages);
    if (microbatches == counts.back())
      outlook.least_bytes = static_cast<std::int64_t>(state + (each * request.sequence_chunks));
    const double under_way = std::min<double>(count, (room - state) / each);
    if (under_way < request.sequence_chunks) break;

    const double travel = 2 * (stages - 1) * whole.crossing_seconds;
    const double work = whole.forward_seconds + whole.backward_seconds;
    const double busy = count * std::max(work + whole.weight_seconds, travel) / stages;
    const double idle = (kIdleShare * (stages - 1) * std::max(0.0, work - whole.weight_seconds) / stages) +
                        (stages > 1 ? count * uneven_seconds : 0);
    const double once = (whole.update_seconds +
                         (request.has_whole_region ? 0 : (count + stages - 1) * whole.summing_seconds)) /
                        stages;
    outlook.step_seconds =
        std::min(outlook.step_seconds, once + std::max(busy + idle, count * (work + travel) / under_way));
  }
  return outlook;
}

}  // namespace baton
