#include "runtime/engine/kernels/parallel.h"

#include <xmmintrin.h>

#include <algorithm>

// The toolchain has OpenMP's library but not its header.
extern "C" int omp_get_max_threads();
extern "C" int omp_in_parallel();

namespace baton {
namespace {

/// Subnormal numbers slow vector arithmetic down a hundredfold, and decaying moments are full of them.
void run_without_subnormals(c10::function_ref<void(std::int64_t, std::int64_t)> body, std::int64_t begin,
                            std::int64_t end) {
  constexpr unsigned flush_results_and_operands = 0x8040;
  const unsigned before = _mm_getcsr();
  _mm_setcsr(before | flush_results_and_operands);
  body(begin, end);
  _mm_setcsr(before);
}

}  // namespace

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void parallel_for(std::int64_t count, std::int64_t cost,
                  c10::function_ref<void(std::int64_t, std::int64_t)> body) {
  constexpr std::int64_t least_cost_of_a_thread = 16384;
  const std::int64_t worthwhile = std::min(count, count * cost / least_cost_of_a_thread);
  const std::int64_t parts = worthwhile > 1 ? std::min<std::int64_t>(worthwhile, thread_count()) : 1;
  if (parts == 1) {
    run_without_subnormals(body, 0, count);
    return;
  }
#pragma omp parallel for schedule(static, 1)
  for (std::int64_t part = 0; part < parts; ++part) {
    run_without_subnormals(body, count * part / parts, count * (part + 1) / parts);
  }
}

}  // namespace baton
