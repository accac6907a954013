#include "passes/sharding/placement.h"

#include <algorithm>
#include <numeric>

namespace baton::sharding {

Placement Placement::along(std::int64_t axis, Size parts, Size inner) {
  return {Kind::sharded, axis, {parts * inner}, parts};
}

Placement Placement::of(const Split& split) {
  if (!split) return {};
  Placement placement{Kind::sharded, split.axis, {}, {.fixed = split.parts}};
  for (const std::int64_t segment : split.segments) placement.segments.push_back({.fixed = segment});
  return placement;
}

Size Placement::period() const { return std::accumulate(segments.begin(), segments.end(), Size()); }

bool Placement::is_padded() const {
  return std::ranges::any_of(segments, [&](Size segment) { return !divided(segment, parts); });
}

Split Placement::split() const {
  if (!is_sharded() || !period().is_fixed()) return {};
  Split split{.axis = axis, .parts = static_cast<int>(parts.fixed)};
  for (const Size segment : segments) split.segments.push_back(segment.fixed);
  return split;
}

Split make_split(std::int64_t axis, std::vector<std::int64_t> segments, int parts) {
  for (std::size_t period = 1; period < segments.size(); ++period) {
    if (segments.size() % period == 0 &&
        std::ranges::equal(std::span(segments).subspan(period),
                           std::span(segments).first(segments.size() - period)))
      segments.resize(period);
  }
  return {axis, std::move(segments), parts};
}

}  // namespace baton::sharding
