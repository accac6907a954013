#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/program/rings.h"

namespace baton {

/// Keeps what two cores write apart, also from a prefetcher that loads cache lines in pairs.
constexpr std::size_t kSeparateLines = 128;

/// Lets a rank sleep until another has changed one of its rings.
class alignas(kSeparateLines) Doorbell {
 public:
  /// Sleeps unless `has_work` returns true. A change that `has_work` misses is sure to end the sleep.
  void sleep_unless(const auto& has_work) {
    asleep_.store(1);
    if (!has_work()) sleep();
    asleep_.store(0);
  }
  /// Costs no system call while the rank is awake.
  void ring();

 private:
  void sleep();

  std::atomic<std::uint32_t> asleep_;
};

/// A stream of bytes from one rank to another. Neither call blocks; each returns the bytes that it moved.
class Ring {
 public:
  struct Positions {
    alignas(kSeparateLines) std::atomic<std::uint64_t> written;
    /// The position of the first byte. An empty ring starts there again, so it touches only what it needs.
    std::atomic<std::uint64_t> origin;
    alignas(kSeparateLines) std::atomic<std::uint64_t> read;
  };

  Ring(Positions& positions, std::span<char> bytes) : positions_(&positions), bytes_(bytes) {}

  std::size_t write(std::span<const char> from) const;
  std::size_t read(std::span<char> into) const;

 private:
  Positions* positions_;
  std::span<char> bytes_;
};

/// All rings and doorbells of one host, in one mapped file. Zeros are their initial state, so ranks may
/// join in any order, and a ring takes no memory until it is used.
class SharedRegion {
 public:
  /// `file` is a descriptor of the same, initially empty file on all ranks.
  SharedRegion(int file, const RingSizes& sizes);
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  ~SharedRegion();

  Doorbell& doorbell(int rank) const;
  Ring ring(int from, int to) const;

 private:
  std::size_t ranks_;
  /// Where each ring's bytes start, and then where the last ends.
  std::vector<std::size_t> offsets_;
  char* start_ = nullptr;
};

}  // namespace baton
