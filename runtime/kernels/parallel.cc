#include "runtime/kernels/parallel.h"

#include <algorithm>

// The toolchain has OpenMP's library but not its header.
extern "C" int omp_get_max_threads();
extern "C" int omp_in_parallel();

namespace baton {

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void parallel_for(std::int64_t count, std::int64_t cost,
                  c10::function_ref<void(std::int64_t, std::int64_t)> body) {
  constexpr std::int64_t least_cost_of_a_thread = 16384;
  const std::int64_t worthwhile = std::min(count, count * cost / least_cost_of_a_thread);
  const std::int64_t parts = worthwhile > 1 ? std::min<std::int64_t>(worthwhile, thread_count()) : 1;
  if (parts == 1) {
    body(0, count);
    return;
  }
#pragma omp parallel for schedule(static, 1)
  for (std::int64_t part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts);
}

}  // namespace baton
