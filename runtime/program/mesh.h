#pragma once

#include <compare>
#include <cstdint>
#include <optional>

#include "runtime/program/split.h"

namespace baton {

/// The ranks of a stage form a mesh: its replicas, each of them split among tensor ranks. Runs of consecutive
/// replicas shard the experts among them, or share their samples and each take a part of the sequences.
enum class MeshAxis : std::uint8_t { none, tensor, replica, expert, context };

struct MeshPosition {
  int stage = 0;
  int replica = 0;
  int tensor_rank = 0;

  auto operator<=>(const MeshPosition&) const = default;
};

/// The sizes of the axes that all stages agree in.
struct Mesh {
  int tensor = 1;
  int expert = 1;
  int context = 1;

  /// The first of the positions that differ from `position` along that axis alone.
  MeshPosition first_along(MeshAxis axis, MeshPosition position) const;
};

/// How a weight lies along each axis of the mesh. The default is replicated along all.
struct WeightPlacement {
  Split tensor;
  /// Along its first axis, which holds the experts.
  Split expert;
  /// Along `replica`, what the other axes leave is flattened, joined with the other weights of this unit, and
  /// cut into equal shards.
  std::optional<int> unit;

  bool is_replicated() const { return !tensor && !expert && !unit; }
  /// Between the whole type and that of what one rank computes with.
  TensorType part_of(const TensorType& whole) const { return expert.part_of(tensor.part_of(whole)); }
  TensorType whole_of(const TensorType& part) const { return tensor.whole_of(expert.whole_of(part)); }
  /// Which run of the experts the ranks of a replica hold.
  int expert_part(int replica) const { return replica % expert.parts; }
};

/// Each of `parts` consecutive replicas has an equal run of the experts.
Split split_of_experts(std::int64_t experts, int parts);

}  // namespace baton
