#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/program/program.h"
#include "runtime/train/roles.h"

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

/// The mode that takes effect. Without replicas it is `none`. The modes beyond `optimizer` exchange data
/// around each call, so they need replicas that run the same actions, each in a pipeline of its own.
Sharding effective_sharding(const Program& program);

/// How the trained weights are split, and under `full` the frozen ones too. Every rank works out the same
/// from the program.
struct ShardLayout {
  ShardLayout(const Program& program, const Roles& roles);

  Sharding mode;
  std::vector<ShardUnit> units;
  /// By the name of each weight in a unit.
  std::map<std::string, int> unit_of;
};

}  // namespace baton
