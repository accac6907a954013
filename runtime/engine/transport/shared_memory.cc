#include "runtime/engine/transport/shared_memory.h"

#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "runtime/engine/transport/activity.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __builtin_arm_yield();
#endif
}

/// This rank's end of one ring, with the messages that have yet to pass through it.
class Lane {
 public:
  Lane(Ring ring, Doorbell& other_end, bool sends) : ring_(ring), other_end_(&other_end), sends_(sends) {}

  bool idle() const { return messages_.empty(); }
  std::int64_t completed() const { return completed_; }

  /// Returns the message's number.
  std::int64_t add(at::Tensor tensor) {
    // Only a lane that receives writes through this pointer.
    const std::span bytes(static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())), tensor.nbytes());
    messages_.push_back({.tensor = std::move(tensor), .rest = bytes});
    return completed_ + std::ssize(messages_);
  }

  /// Copies until the ring or the messages run out, or message `last` is complete. False if nothing moved.
  bool advance(std::int64_t last = INT64_MAX) {
    bool moved = false;
    while (!messages_.empty() && completed_ < last) {
      std::span<char>& rest = messages_.front().rest;
      const std::size_t count = sends_ ? ring_.write(rest) : ring_.read(rest);
      if (count == 0) break;
      moved = true;
      other_end_->ring();
      rest = rest.subspan(count);
      if (!rest.empty()) continue;
      messages_.pop_front();
      ++completed_;
    }
    return moved;
  }

 private:
  struct Message {
    at::Tensor tensor;
    std::span<char> rest;
  };

  Ring ring_;
  Doorbell* other_end_;
  bool sends_;
  std::deque<Message> messages_;
  std::int64_t completed_ = 0;
};

class SharedMemoryTransport final : public Transport {
 public:
  SharedMemoryTransport(int file, const RingSizes& sizes, int rank, std::chrono::microseconds spin)
      : Transport(rank, static_cast<int>(sizes.size())), region_(file, sizes), spin_(spin) {
    for (int peer = 0; peer < ranks(); ++peer) {
      outgoing_.emplace_back(region_.ring(rank, peer), region_.doorbell(peer), true);
      incoming_.emplace_back(region_.ring(peer, rank), region_.doorbell(peer), false);
    }
  }

  void send(int peer, at::Tensor tensor) override {
    outgoing_[peer].add(std::move(tensor));
    outgoing_[peer].advance();
  }

  Receipt receive(int peer, at::Tensor into) override { return {peer, incoming_[peer].add(std::move(into))}; }

  void wait(Receipt receipt) override {
    // Later messages stay in the ring if they can: copied just before their use, they are in the cache.
    Lane& lane = incoming_[receipt.peer];
    lane.advance(receipt.number);
    advance_until(receipt.peer, [&] { return lane.completed() >= receipt.number; });
  }

  void flush(int peer) override {
    advance_until(peer, [&] { return outgoing_[peer].idle(); });
  }

  void wait_all() override {
    for (int peer = 0; peer < ranks(); ++peer) {
      advance_until(peer, [&] { return outgoing_[peer].idle() && incoming_[peer].idle(); });
    }
  }

  void poll() override { advance(outgoing_); }

 private:
  static bool advance(std::vector<Lane>& lanes) {
    bool moved = false;
    for (Lane& lane : lanes) moved |= lane.advance();
    return moved;
  }

  /// Serves every lane meanwhile, since the peer may in turn be waiting for room or for a message.
  void advance_until(int peer, const auto& done) {
    const auto advance_all = [&] {
      const bool sent = advance(outgoing_);
      return advance(incoming_) || sent;
    };
    while (!done()) {
      const Waiting waiting(peer);
      const Clock::time_point bedtime = Clock::now() + spin_;
      while (!advance_all()) {
        if (Clock::now() >= bedtime) {
          region_.doorbell(rank()).sleep_unless(advance_all);
          break;
        }
        relax_core();
      }
    }
  }

  SharedRegion region_;
  std::chrono::microseconds spin_;
  std::vector<Lane> outgoing_;
  std::vector<Lane> incoming_;
};

}  // namespace

std::unique_ptr<Transport> shared_memory_transport(int file, const RingSizes& sizes, int rank,
                                                   std::chrono::microseconds spin) {
  return std::make_unique<SharedMemoryTransport>(file, sizes, rank, spin);
}

}  // namespace baton
