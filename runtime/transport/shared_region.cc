#include "runtime/transport/shared_region.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "runtime/file/descriptor.h"

namespace baton {
namespace {

/// A long message is published in pieces, so that both ends copy at the same time.
constexpr std::size_t kLongestCopy = 64 << 10;
constexpr std::int64_t kSmallestRing = 512 << 10;
constexpr std::int64_t kLargestRing = 256 << 20;
constexpr std::int64_t kMicrobatchesAhead = 8;
constexpr std::int64_t kCollectivesAhead = 4;

/// The most bytes that one instruction exchanges along the axis, with all peers together.
std::int64_t largest_exchange(const Program& program, MeshAxis axis) {
  const std::int64_t rows = program.rows_of(0, program.batch_size).count;
  std::int64_t largest = 0;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode != Instruction::Opcode::collective || instruction.meets() != axis) continue;
      for (const int value : {instruction.arguments.at(0).value, instruction.results.at(0)})
        largest = value < 0 ? largest : std::max(largest, function.values[value].bytes(rows));
    }
  }
  std::map<int, std::int64_t> units;
  for (const Weight& weight : program.weights) {
    if (axis != MeshAxis::replica || program.shard < Sharding::gradients || !weight.unit) continue;
    units[*weight.unit] += std::max(weight.computed_bytes(), weight.gradient_bytes()) / weight.split.parts;
    largest = std::max(largest, units[*weight.unit]);
  }
  return largest;
}

/// A send that fits the ring is complete at once. Any other goes on only while its rank waits.
void make_room_for_collectives(const Program& program, RingSizes& sizes) {
  for (const MeshAxis axis : {MeshAxis::tensor, MeshAxis::replica}) {
    const std::int64_t wanted = kCollectivesAhead * largest_exchange(program, axis);
    for (int rank = 0; wanted > 0 && rank < std::ssize(sizes); ++rank) {
      const std::vector<int> peers = program.ranks_along(axis, rank);
      const std::size_t size = std::min(wanted / std::ssize(peers), kLargestRing);
      for (const int peer : peers) sizes[rank][peer] = std::max(sizes[rank][peer], size);
    }
  }
}

}  // namespace

// std::atomic's own wait and notify do not reach other processes.
void Doorbell::sleep() { syscall(SYS_futex, &asleep_, FUTEX_WAIT, 1, nullptr, nullptr, 0); }

void Doorbell::ring() {
  if (asleep_.load() != 0 && asleep_.exchange(0) != 0)
    syscall(SYS_futex, &asleep_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

std::size_t Ring::write(std::span<const char> from) const {
  const std::uint64_t written = positions_->written.load(std::memory_order_relaxed);
  const std::size_t room = bytes_.size() - (written - positions_->read.load());
  if (room == bytes_.size()) positions_->origin.store(written, std::memory_order_relaxed);
  const std::size_t offset = (written - positions_->origin.load(std::memory_order_relaxed)) % bytes_.size();
  const std::size_t count = std::min({from.size(), room, bytes_.size() - offset, kLongestCopy});
  if (count == 0) return 0;
  std::memcpy(&bytes_[offset], from.data(), count);
  positions_->written.store(written + count);
  return count;
}

std::size_t Ring::read(std::span<char> into) const {
  const std::uint64_t read = positions_->read.load(std::memory_order_relaxed);
  const std::size_t available = positions_->written.load() - read;
  const std::size_t offset = (read - positions_->origin.load(std::memory_order_relaxed)) % bytes_.size();
  const std::size_t count = std::min({into.size(), available, bytes_.size() - offset, kLongestCopy});
  if (count == 0) return 0;
  std::memcpy(into.data(), &bytes_[offset], count);
  positions_->read.store(read + count);
  return count;
}

RingSizes ring_sizes(const Program& program) {
  RingSizes sizes;
  for (const RankProgram& rank : program.ranks) {
    std::vector<std::map<int, std::int64_t>> bytes_by_microbatch(program.ranks.size());
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::send) continue;
      const Slot& slot = program.slots[action.index];
      const std::int64_t rows = slot.whole_batch || action.microbatch < 0
                                    ? program.batch_size
                                    : program.rows_of(action.microbatch, program.batch_size).count;
      bytes_by_microbatch[action.peer][action.microbatch] += std::min(slot.type.bytes(rows), kLargestRing);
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

SharedRegion::SharedRegion(int file, const RingSizes& sizes) : ranks_(sizes.size()) {
  offsets_.push_back((ranks_ * sizeof(Doorbell)) + (ranks_ * ranks_ * sizeof(Ring::Positions)));
  for (const std::vector<std::size_t>& outgoing : sizes) {
    for (const std::size_t size : outgoing) {
      offsets_.push_back(offsets_.back() + ((size + kSeparateLines - 1) / kSeparateLines * kSeparateLines));
    }
  }
  if (ftruncate(file, static_cast<off_t>(offsets_.back())) != 0)
    throw_system_error("cannot size shared memory");
  void* start = mmap(nullptr, offsets_.back(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) throw_system_error("cannot map shared memory");
  start_ = static_cast<char*>(start);
}

SharedRegion::~SharedRegion() { munmap(start_, offsets_.back()); }

Doorbell& SharedRegion::doorbell(int rank) const { return reinterpret_cast<Doorbell*>(start_)[rank]; }

Ring SharedRegion::ring(int from, int to) const {
  const std::size_t index = (from * ranks_) + to;
  auto* positions = reinterpret_cast<Ring::Positions*>(start_ + (ranks_ * sizeof(Doorbell)));
  return {positions[index], {start_ + offsets_[index], start_ + offsets_[index + 1]}};
}

}  // namespace baton
