#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "runtime/engine/step/roles.h"
#include "runtime/program/program.h"

namespace baton {

/// Parameters of the same types and with the same holders, laid end to end and then cut into equal shards.
struct ShardUnit {
  DType computed = DType::f32;
  /// Nothing for frozen weights.
  std::optional<DType> master;
  std::vector<int> weights;
  /// Where each of `weights` starts.
  std::vector<std::int64_t> offsets;
  /// A multiple of the size of a group, and not 0.
  std::int64_t elements = 0;
  /// Each group's ranks ascend, and split one copy among them. Only a tied weight has several groups.
  std::vector<std::vector<int>> groups;
};

/// The units as `rank` and its replicas lay them out, by their numbers. Only those that it holds.
std::map<int, ShardUnit> units_held(const Program& program, const Roles& roles, int rank);

}  // namespace baton
