#include "runtime/engine/transport/blocking.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace baton {
namespace {

/// One end of a message.
struct Offer {
  bool sends = false;
  int peer = 0;
  at::Tensor tensor;
};

std::string describe(int rank, const Offer& offer) {
  return fmt::format("rank {} {} {}[{}] {} rank {}", rank, offer.sends ? "sends" : "receives",
                     c10::toString(offer.tensor.scalar_type()), fmt::join(offer.tensor.sizes(), ","),
                     offer.sends ? "to" : "from", offer.peer);
}

class MeetingPlace {
 public:
  explicit MeetingPlace(int ranks) : waiting_(ranks), running_(ranks) {}

  void meet(int rank, const Offer& offer) {
    if (!offer.tensor.is_contiguous() || offer.tensor.numel() == 0) {
      throw std::logic_error(describe(rank, offer) + ", which is empty or not contiguous");
    }
    std::unique_lock lock(mutex_);
    std::optional<Offer>& other = waiting_.at(offer.peer);
    if (other && other->peer == rank && other->sends != offer.sends) {
      hand_over(rank, offer, *other);
      other.reset();
      ++running_;
      changed_.notify_all();
      return;
    }
    waiting_[rank] = offer;
    stop_running();
    changed_.wait(lock, [&] { return !waiting_[rank] || failure_; });
    if (failure_) throw PeerLost("another rank has failed");
  }

  /// `failure` is null for a rank that has done all its work.
  void leave(const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = failure;
    stop_running();
    changed_.notify_all();
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static void hand_over(int rank, const Offer& mine, const Offer& other) {
    if (mine.tensor.dtype() != other.tensor.dtype() || mine.tensor.numel() != other.tensor.numel()) {
      throw std::logic_error(fmt::format("{}, but {}", describe(rank, mine), describe(mine.peer, other)));
    }
    (mine.sends ? other : mine).tensor.view(-1).copy_((mine.sends ? mine : other).tensor.view(-1));
  }

  void stop_running() {
    if (--running_ > 0 || failure_) return;
    std::string stuck;
    for (int rank = 0; rank < std::ssize(waiting_); ++rank) {
      if (const std::optional<Offer>& offer = waiting_[rank]) stuck += "\n  " + describe(rank, *offer);
    }
    if (stuck.empty()) return;
    failure_ = std::make_exception_ptr(std::logic_error("the ranks deadlock" + stuck));
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::optional<Offer>> waiting_;
  int running_;
  std::exception_ptr failure_;
};

class BlockingTransport final : public Transport {
 public:
  BlockingTransport(int rank, int ranks, MeetingPlace& place) : Transport(rank, ranks), place_(place) {}

  void send(int peer, at::Tensor tensor) override {
    place_.meet(rank(), {.sends = true, .peer = peer, .tensor = std::move(tensor)});
  }
  Receipt receive(int peer, at::Tensor into) override {
    place_.meet(rank(), {.sends = false, .peer = peer, .tensor = std::move(into)});
    return {.peer = peer};
  }
  void wait(Receipt /*receipt*/) override {}
  void flush(int /*peer*/) override {}
  void wait_all() override {}

 private:
  MeetingPlace& place_;
};

}  // namespace

void run_ranks_as_threads(int ranks, const std::function<void(Transport&)>& rank_main) {
  MeetingPlace place(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        BlockingTransport transport(rank, ranks, place);
        rank_main(transport);
        place.leave(nullptr);
      } catch (...) {
        place.leave(std::current_exception());
      }
    });
  }
  threads.clear();
  place.rethrow_failure();
}

}  // namespace baton
