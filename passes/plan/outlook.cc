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

/// Cuts lie between units, so the busiest rank has about half of a typical one more than its share.
double unevenness(const Chain& chain) {
  double sum = 0;
  double squares = 0;
  for (const Unit& unit : chain) {
    const double seconds = unit.forward_seconds + unit.backward_seconds + unit.weight_seconds;
    sum += seconds;
    squares += seconds * seconds;
  }
  return sum > 0 ? squares / sum / 2 : 0;
}

}  // namespace

Outlook outlook_of(const PlanRequest& request) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  Outlook outlook{.step_seconds = kNever};
  const double ranks = request.ranks;
  const double room = request.memory ? kUsableShare * static_cast<double>(*request.memory) : kNever;
  const std::vector<int> counts = microbatch_choices(request);
  for (const int count : std::views::reverse(counts)) {
    const Chain chain = request.chain_at((request.rows + count - 1) / count);
    const Segments segments(chain, {});
    check_layout(request, segments.last_place() - 1);
    const StageCost whole = segments.between(0, segments.last_place());
    const double state = static_cast<double>(whole.state_bytes) / ranks;
    const double each = std::max(1.0, static_cast<double>(whole.bytes_until_backward) / ranks);
    if (count == counts.back()) outlook.least_bytes = static_cast<std::int64_t>(state + each);
    const double under_way = std::min<double>(count, (room - state) / each);
    if (under_way < 1) break;
    const double round_trip = whole.forward_seconds + whole.backward_seconds;
    const double busy = ((count * (round_trip + whole.weight_seconds)) + whole.update_seconds) / ranks;
    const double idle =
        (kIdleShare * (ranks - 1) * std::max(0.0, round_trip - whole.weight_seconds) / ranks) +
        (ranks > 1 ? count * unevenness(chain) : 0);
    outlook.step_seconds =
        std::min(outlook.step_seconds, std::max(busy + idle, count * round_trip / under_way));
  }
  return outlook;
}

}  // namespace baton
