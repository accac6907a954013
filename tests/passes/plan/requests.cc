#include "tests/passes/plan/requests.h"

#include <algorithm>

namespace baton {

int between(std::mt19937& random, int least, int most) {
  return least + static_cast<int>(random() % (most - least + 1));
}

Chain random_chain(std::mt19937& random, int blocks) {
  const auto seconds = [&] { return between(random, 1, 1'000'000) * 1e-9; };
  Chain chain(blocks);
  for (Block& block : chain) {
    const int size = between(random, 1, 5);
    block.forward_seconds = size * seconds();
    block.backward_seconds = size * seconds();
    block.bytes_until_backward = between(random, 0, 100);
    block.entry_bytes = block.crossing_bytes = between(random, 1, 30);
    block.crossing_seconds = seconds();
    if (between(random, 0, 2) == 0) continue;
    block.weight_seconds = size * seconds();
    block.update_seconds = seconds();
    block.state_bytes = between(random, 1, 1000);
    block.bytes_until_weight = between(random, 1, 100);
  }
  return chain;
}

Chain even_chain(int blocks) {
  return Chain(blocks, {.forward_seconds = 1e-3,
                        .backward_seconds = 1e-3,
                        .weight_seconds = 1e-3,
                        .bytes_until_backward = 100,
                        .bytes_until_weight = 100});
}

PlanRequest request_for(const Chain& for_one_sample, int stages) {
  PlanRequest request;
  request.chain_at = [for_one_sample](std::int64_t samples) {
    Chain chain = for_one_sample;
    for (Block& block : chain) {
      for (double* seconds : {&block.forward_seconds, &block.backward_seconds, &block.weight_seconds,
                              &block.crossing_seconds}) {
        *seconds *= static_cast<double>(samples);
      }
      for (std::int64_t* bytes : {&block.bytes_until_backward, &block.bytes_until_weight,
                                  &block.crossing_bytes, &block.entry_bytes}) {
        *bytes *= samples;
      }
    }
    return chain;
  };
  request.samples = 24;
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
