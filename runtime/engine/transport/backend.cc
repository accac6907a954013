#include "runtime/engine/transport/backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>
#include <ranges>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>
#include <vector>

#include "runtime/base/error/user_error.h"
#include "runtime/engine/transport/activity.h"
#include "runtime/engine/transport/place.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

constexpr int kNoTag = 0;

auto or_peer_lost(const auto& communicate) {
  try {
    return communicate();
  } catch (const std::exception& error) {
    throw PeerLost("lost the connection to another rank: " + message_of(error));
  }
}

/// A backend would keep a tensor until its device has come that far, so memory would grow with the host's
/// lead. The queue keeps it instead, up to the wait, after which the device's stream may use the memory
/// again.
std::vector<at::Tensor> lent(const at::Tensor& tensor) { return {place_of(tensor)}; }

/// Not every backend takes every element type, but all take bytes.
std::vector<at::Tensor> as_bytes(const at::Tensor& tensor) { return lent(tensor.view(-1).view(at::kByte)); }

/// The host may not get far ahead, so that a stall is noticed near where it is. That cannot deadlock, since a
/// program must end even if each wait had blocked.
void leave_to_device(int peer, const c10::intrusive_ptr<c10d::Work>& work) {
  constexpr std::size_t kMostAhead = 8;
  constexpr std::chrono::microseconds kBetweenLooks{50};
  Backlog& backlog = Activity::of_this_thread().backlog;
  backlog.add(peer, [work] { return work->isCompleted(); });
  while (backlog.oldest(kMostAhead)) std::this_thread::sleep_for(kBetweenLooks);
}

/// The open messages of one direction of one pair, or the open collectives. Each must be waited for exactly
/// once.
struct Queue {
  int peer = 0;
  /// Each with the tensors that it was lent.
  std::deque<std::pair<c10::intrusive_ptr<c10d::Work>, std::vector<at::Tensor>>> works;
  std::int64_t completed = 0;
  /// Gloo's `wait` does block, and some of its works never call themselves completed.
  bool waits_on_host = false;

  void complete_oldest() {
    const auto [work, tensors] = std::move(works.front());
    works.pop_front();
    {
      const Waiting waiting(peer);
      or_peer_lost([&] { return work->wait(); });
    }
    if (!waits_on_host && !work->isCompleted()) leave_to_device(peer, work);
    ++completed;
  }

  void complete_all() {
    while (!works.empty()) complete_oldest();
  }
};

class BackendTransport final : public Transport {
 public:
  BackendTransport(const c10::intrusive_ptr<c10d::Store>& store, int rank, int ranks, BackendFactory factory)
      : Transport(rank, ranks), store_(store), factory_(std::move(factory)), sends_(ranks), receives_(ranks) {
    std::vector<int> everyone(ranks);
    std::iota(everyone.begin(), everyone.end(), 0);
    for (int peer = 0; peer < ranks; ++peer) sends_[peer].peer = receives_[peer].peer = peer;
    const Waiting waiting(Activity::kSeveral);
    world_ = &group_of(everyone);
    collectives_.waits_on_host = world_->getBackendName() == "gloo";
    for (int peer = 0; peer < ranks; ++peer)
      sends_[peer].waits_on_host = receives_[peer].waits_on_host = collectives_.waits_on_host;
  }

  void send(int peer, at::Tensor tensor) override {
    Queue& queue = sends_[peer];
    if (!has_room(peer)) queue.complete_oldest();
    std::vector<at::Tensor> message = as_bytes(tensor);
    queue.works.emplace_back(or_peer_lost([&] { return world_->send(message, peer, kNoTag); }),
                             std::vector{tensor});
  }

  Receipt receive(int peer, at::Tensor into) override {
    Queue& queue = receives_[peer];
    std::vector<at::Tensor> message = as_bytes(into);
    queue.works.emplace_back(or_peer_lost([&] { return world_->recv(message, peer, kNoTag); }),
                             std::vector{into});
    return {peer, queue.completed + std::ssize(queue.works)};
  }

  void wait(Receipt receipt) override {
    Queue& queue = receipt.peer == Activity::kSeveral ? collectives_ : receives_[receipt.peer];
    while (queue.completed < receipt.number) queue.complete_oldest();
  }

  bool has_room(int peer) const override { return std::ssize(sends_[peer].works) < kMostOpenSends; }
  bool works_in_background() const override { return true; }

  void flush(int peer) override { sends_[peer].complete_all(); }

  void wait_all() override {
    for (std::vector<Queue>* queues : {&receives_, &sends_}) {
      for (Queue& queue : *queues) queue.complete_all();
    }
    collectives_.complete_all();
  }

  std::vector<Receipt> start_all_reduce(const at::Tensor& tensor, std::span<const int> members) override {
    if (members.size() == 1) return {};
    std::vector<at::Tensor> tensors = lent(tensor);
    return {start(members, {tensor}, [&](c10d::Backend& group) { return group.allreduce(tensors); })};
  }

  std::vector<Receipt> start_all_gather(const at::Tensor& own, const at::Tensor& whole,
                                        std::span<const int> members) override {
    return {start(members, {own, whole}, [&](c10d::Backend& group) {
      return group._allgather_base(as_bytes(whole)[0], as_bytes(own)[0]);
    })};
  }

  std::vector<Receipt> start_reduce_scatter(const at::Tensor& whole, const at::Tensor& sum,
                                            std::span<const int> members) override {
    return {start(members, {whole, sum}, [&](c10d::Backend& group) {
      return group._reduce_scatter_base(lent(sum)[0], lent(whole)[0]);
    })};
  }

  void all_to_all(const at::Tensor& outgoing, at::IntArrayRef sent, const at::Tensor& incoming,
                  at::IntArrayRef received, std::span<const int> members) override {
    std::array lengths = {received.vec(), sent.vec()};
    for (std::int64_t& length : std::views::join(lengths)) length *= outgoing.element_size();
    wait(start(members, {outgoing, incoming}, [&](c10d::Backend& group) {
      return group.alltoall_base(as_bytes(incoming)[0], as_bytes(outgoing)[0], lengths[0], lengths[1]);
    }));
  }

  void all_reduce(const at::Tensor& tensor, std::span<const int> members) override {
    start_all_reduce(tensor, members);
    collectives_.complete_all();
  }

  void close() override {
    wait_all();
    for (const auto& [members, group] : groups_) group->shutdown();
  }

 private:
  Receipt start(std::span<const int> members, std::vector<at::Tensor> tensors,
                const std::function<c10::intrusive_ptr<c10d::Work>(c10d::Backend&)>& collective) {
    const Waiting waiting(Activity::kSeveral);
    c10d::Backend& group = group_of({members.begin(), members.end()});
    collectives_.works.emplace_back(or_peer_lost([&] { return collective(group); }), std::move(tensors));
    return {Activity::kSeveral, collectives_.completed + std::ssize(collectives_.works)};
  }

  /// Making a group blocks until all its members do so, as its first collective is allowed to.
  c10d::Backend& group_of(const std::vector<int>& members) {
    c10::intrusive_ptr<c10d::Backend>& group = groups_[members];
    if (!group) {
      const auto own_keys =
          c10::make_intrusive<c10d::PrefixStore>(fmt::format("{}", fmt::join(members, ",")), store_);
      const auto place = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
      group = factory_(own_keys, place, static_cast<int>(members.size()));
    }
    return *group;
  }

  c10::intrusive_ptr<c10d::Store> store_;
  BackendFactory factory_;
  std::map<std::vector<int>, c10::intrusive_ptr<c10d::Backend>> groups_;
  c10d::Backend* world_ = nullptr;
  std::vector<Queue> sends_;
  std::vector<Queue> receives_;
  Queue collectives_{.peer = Activity::kSeveral};
};

}  // namespace

std::unique_ptr<Transport> backend_transport(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                             int ranks, BackendFactory factory) {
  return std::make_unique<BackendTransport>(store, rank, ranks, std::move(factory));
}

}  // namespace baton
