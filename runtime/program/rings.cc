#include "runtime/program/rings.h"

#include <algorithm>
#include <map>

namespace baton {
namespace {

constexpr std::int64_t kSmallestRing = 512 << 10;
constexpr std::int64_t kLargestRing = 256 << 20;
constexpr std::int64_t kMicrobatchesAhead = 8;
constexpr std::int64_t kCollectivesAhead = 4;

/// The most bytes that one instruction exchanges along the axis, with all peers together.
std::int64_t largest_exchange(const Program& program, MeshAxis axis) {
  const std::int64_t samples = program.samples_of(0, program.batch_size).count;
  std::int64_t largest = 0;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == Instruction::Opcode::shard || instruction.meets() != axis) continue;
      for (const int value : {instruction.arguments.at(0).value, instruction.results.at(0)})
        largest = value < 0 ? largest : std::max(largest, function.values[value].bytes(samples));
    }
  }
  std::map<int, std::int64_t> units;
  for (const Weight& weight : program.weights) {
    if (axis != MeshAxis::replica || program.shard < Sharding::gradients || !weight.placement.unit) continue;
    units[*weight.placement.unit] +=
        std::max(weight.computed_bytes(), weight.gradient_bytes()) / weight.placement.tensor.parts;
    largest = std::max(largest, units[*weight.placement.unit]);
  }
  return largest;
}

/// A send that fits the ring is complete at once. Any other goes on only while its rank waits.
void make_room_for_collectives(const Program& program, RingSizes& sizes) {
  for (const MeshAxis axis : {MeshAxis::tensor, MeshAxis::replica, MeshAxis::expert, MeshAxis::context}) {
    const std::int64_t wanted = kCollectivesAhead * largest_exchange(program, axis);
    for (int rank = 0; wanted > 0 && rank < std::ssize(sizes); ++rank) {
      const std::vector<int> peers = program.ranks_along(axis, rank);
      const std::size_t size = std::min(wanted / std::ssize(peers), kLargestRing);
      for (const int peer : peers) sizes[rank][peer] = std::max(sizes[rank][peer], size);
    }
  }
}

}  // namespace

RingSizes ring_sizes(const Program& program) {
  RingSizes sizes;
  for (const RankProgram& rank : program.ranks) {
    std::vector<std::map<int, std::int64_t>> bytes_by_microbatch(program.ranks.size());
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::send) continue;
      const Slot& slot = program.slots[action.index];
      const std::int64_t samples = slot.whole_batch || action.microbatch < 0
                                       ? program.batch_size
                                       : program.samples_of(action.microbatch, program.batch_size).count;
      bytes_by_microbatch[action.peer][action.microbatch] += std::min(slot.type.bytes(samples), kLargestRing);
    }
    std::vector<std::size_t>& outgoing = sizes.emplace_back();
    for (const std::map<int, std::int64_t>& to_peer : bytes_by_microbatch) {
      std::int64_t largest = 0;
      for (const auto& [microbatch, bytes] : to_peer) largest = std::max(largest, bytes);
      const std::int64_t wanted = largest * std::min(std::ssize(to_peer), kMicrobatchesAhead);
      outgoing.push_back(std::clamp(wanted, kSmallestRing, kLargestRing));
    }
  }
  make_room_for_collectives(program, sizes);
  return sizes;
}

}  // namespace baton
