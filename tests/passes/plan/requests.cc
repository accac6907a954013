#include "tests/passes/plan/requests.h"

#include <algorithm>

namespace baton {

int between(std::mt19937& random, int least, int most) {
  return least + static_cast<int>(random() % (most - least + 1));
}

Chain random_chain(std::mt19937& random, int units) {
  const auto seconds = [&] { return between(random, 1, 1'000'000) * 1e-9; };
  Chain chain(units);
  for (Unit& unit : chain) {
    const int size = between(random, 1, 5);
    unit.forward_seconds = size * seconds();
    unit.backward_seconds = size * seconds();
    unit.bytes_until_backward = between(random, 0, 100);
    unit.entry_bytes = unit.crossing_bytes = between(random, 1, 30);
    unit.crossing_seconds = seconds();
    if (between(random, 0, 2) == 0) continue;
    unit.weight_seconds = size * seconds();
    unit.update_seconds = seconds();
    unit.state_bytes = between(random, 1, 1000);
    unit.bytes_until_weight = between(random, 1, 100);
  }
  return chain;
}

Chain even_chain(int units) {
  return Chain(units, {.forward_seconds = 1e-3,
                       .backward_seconds = 1e-3,
                       .weight_seconds = 1e-3,
                       .bytes_until_backward = 100,
                       .bytes_until_weight = 100});
}

PlanRequest request_for(const Chain& for_one_row, int stages) {
  PlanRequest request;
  request.chain_at = [for_one_row](std::int64_t rows) {
    Chain chain = for_one_row;
    for (Unit& unit : chain) {
      for (double* seconds :
           {&unit.forward_seconds, &unit.backward_seconds, &unit.weight_seconds, &unit.crossing_seconds}) {
        *seconds *= static_cast<double>(rows);
      }
      for (std::int64_t* bytes :
           {&unit.bytes_until_backward, &unit.bytes_until_weight, &unit.crossing_bytes, &unit.entry_bytes}) {
        *bytes *= rows;
      }
    }
    return chain;
  };
  request.rows = 24;
  request.most_microbatches = 24;
  request.stages = stages;
  return request;
}

std::int64_t bytes_needed(const Plan& plan) {
  std::int64_t most = 0;
  for (const StageEstimate& stage : plan.stages)
    most = std::max(most, stage.state_bytes + stage.peak_activation_bytes);
  return most;
}

}  // namespace baton
