#pragma once

#include <cstdint>

namespace baton {

/// As the reach of attention's band: further than any row is long.
inline constexpr std::int64_t kNoBound = 1 << 30;

}  // namespace baton
