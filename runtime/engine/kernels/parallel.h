#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace baton {

/// Splits [0, count) over the rank's threads and calls `body(begin, end)` for each part. `cost` is
/// roughly the number of elements that one item touches; little work stays on the calling thread.
/// `body` must not throw. Within it, subnormal numbers count as zero.
void parallel_for(std::int64_t count, std::int64_t cost,
                  c10::function_ref<void(std::int64_t, std::int64_t)> body);

int thread_count();

}  // namespace baton
