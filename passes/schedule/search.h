#pragma once

#include <cstdint>
#include <optional>

#include "passes/schedule/pipeline.h"

namespace baton {

/// The order with the shortest steady step that the search finds, where no stage uses more than `memory`
/// bytes, its state included. No named schedule for the same placement that fits is faster. If nothing
/// fits, this is the order that needs the least: one micro-batch at a time.
Order search_order(const Pipeline& pipeline, std::optional<std::int64_t> memory);

}  // namespace baton
