#include "runtime/engine/transport/shared_region.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/base/file/descriptor.h"

namespace baton {
namespace {

/// A long message is published in pieces, so that both ends copy at the same time.
constexpr std::size_t kLongestCopy = 64 << 10;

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
