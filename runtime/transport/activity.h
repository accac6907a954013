#pragma once

#include <atomic>
#include <cstdint>

namespace baton {

/// What a rank's thread is doing. Only that thread writes it, and another may read it at any time.
struct Activity {
  static constexpr int kNobody = -1;
  static constexpr int kSeveral = -2;

  static Activity& of_this_thread() {
    thread_local Activity activity;
    return activity;
  }

  std::atomic<std::int64_t> step = 0;
  /// The rank that it is blocked on.
  std::atomic<int> awaited = kNobody;
  std::atomic<int> last_awaited = kNobody;
  /// Tells one long wait from many short ones.
  std::atomic<std::int64_t> waits = 0;
};

/// Marks this thread as blocked on `peer`, for as long as it lives.
class Waiting {
 public:
  explicit Waiting(int peer) {
    activity_.waits.store(activity_.waits.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    activity_.awaited.store(peer, std::memory_order_relaxed);
    activity_.last_awaited.store(peer, std::memory_order_relaxed);
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { activity_.awaited.store(Activity::kNobody, std::memory_order_relaxed); }

 private:
  Activity& activity_ = Activity::of_this_thread();
};

}  // namespace baton
