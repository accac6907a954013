#include "driver/rank_limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "runtime/base/error/user_error.h"

namespace baton {

void check_compilable(const std::vector<int>& replicas, int tensor_parallel) {
  // Each rank's program lists the ranks that it sums its gradients with.
  constexpr std::int64_t kMostPairs = std::int64_t{8192} * 8192;
  const std::int64_t ranks = tensor_parallel * std::reduce(replicas.begin(), replicas.end(), std::int64_t{0});
  const int most = std::ranges::max(replicas);
  if (ranks * most <= kMostPairs) return;
  throw UserError(
      fmt::format("{} replicas on {} ranks are too many to compile: the product may be up to 8192 x 8192",
                  most, ranks),
      "pass fewer --replicas or --devices; `baton plan` simulates larger layouts");
}

}  // namespace baton
