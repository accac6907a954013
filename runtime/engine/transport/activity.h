#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

namespace baton {

/// Waits that the host has left to a GPU, oldest first. With NCCL, the host goes on at once and blocks much
/// later, somewhere else. Any thread may use it.
class Backlog {
 public:
  struct Wait {
    int peer = 0;
    /// Tells one long wait from many short ones.
    std::int64_t number = 0;
  };

  void add(int peer, std::function<bool()> is_over) {
    const std::scoped_lock lock(mutex_);
    open_.emplace_back(Wait{peer, ++added_}, std::move(is_over));
  }

  /// Forgets those that are over. Nothing unless more than `allowed` are left.
  std::optional<Wait> oldest(std::size_t allowed = 0) {
    const std::scoped_lock lock(mutex_);
    while (!open_.empty() && open_.front().second()) open_.pop_front();
    return open_.size() > allowed ? std::optional(open_.front().first) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::deque<std::pair<Wait, std::function<bool()>>> open_;
  std::int64_t added_ = 0;
};

/// What a rank's thread is doing. Only that thread writes it, and another may read it at any time.
struct Activity {
  static constexpr int kNobody = -1;
  static constexpr int kSeveral = -2;
  static constexpr int kDevice = -3;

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
  Backlog backlog;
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
