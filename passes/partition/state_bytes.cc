#include "passes/partition/state_bytes.h"

namespace baton {

StateBytes::StateBytes(const Weight& weight, const StateOptions& options) {
  const int replicas = options.replicas / weight.placement.expert.parts;
  const auto held = [&](std::int64_t bytes, Sharding split_from) {
    return options.shard >= split_from && weight.is_parameter() ? (bytes + replicas - 1) / replicas : bytes;
  };
  const std::int64_t wide = weight.gradient_bytes();
  values = held(weight.computed_bytes(), Sharding::full);
  if (weight.master_type() != weight.computed_type()) values += held(wide, Sharding::optimizer);
  gradients = held(wide, Sharding::gradients);
  optimizer = options.optimizer_states * held(wide, Sharding::optimizer);
}

}  // namespace baton
