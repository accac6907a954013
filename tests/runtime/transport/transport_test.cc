#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <thread>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "runtime/base/file/descriptor.h"
#include "runtime/engine/transport/blocking.h"
#include "runtime/engine/transport/gloo.h"
#include "runtime/engine/transport/mixed.h"
#include "runtime/engine/transport/shared_memory.h"

namespace baton {
namespace {

constexpr int kRanks = 4;
/// Far smaller than the messages, so that each wraps round many times.
constexpr std::size_t kRingBytes = 4096;

class Transports : public testing::TestWithParam<std::string> {
 protected:
  static void on_each_rank(const std::function<void(Transport&)>& rank_main) {
    if (GetParam() == "blocking") return run_ranks_as_threads(kRanks, rank_main);
    const Descriptor memory = memory_file("test");
    const auto store = c10::make_intrusive<c10d::HashStore>();
    std::vector<std::unique_ptr<Transport>> transports(kRanks);
    std::vector<std::jthread> threads;
    threads.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      threads.emplace_back([&, rank] {
        auto near = shared_memory_transport(memory.get(), RingSizes(kRanks, std::vector(kRanks, kRingBytes)),
                                            rank, {});
        auto far =
            GetParam() == "shm" ? nullptr : backend_transport(store, rank, kRanks, gloo_backend("127.0.0.1"));
        if (GetParam() == "mixed")
          far = mixed_transport(std::exchange(near, nullptr), std::exchange(far, nullptr), {0, 0, 2, 2});
        transports[rank] = far ? std::move(far) : std::move(near);
        rank_main(*transports[rank]);
        transports[rank]->wait_all();
      });
    }
  }
};

at::Tensor message(int number) {
  return at::arange((number * 131) + 1).add(number).to(number % 2 == 0 ? at::kShort : at::kDouble);
}

TEST_P(Transports, MessagesOfAnySizeAndTypePassDownAPipelineInOrder) {
  on_each_rank([](Transport& transport) {
    for (int number = 0; number < 100; ++number) {
      const at::Tensor tensor = transport.rank() == 0 ? message(number) : at::empty_like(message(number));
      if (transport.rank() > 0) transport.wait(transport.receive(transport.rank() - 1, tensor));
      EXPECT_TRUE(tensor.equal(message(number)));
      if (transport.rank() < kRanks - 1) transport.send(transport.rank() + 1, tensor);
    }
  });
}

TEST_P(Transports, AllMembersGetTheSumWhateverItsLength) {
  on_each_rank([](Transport& transport) {
    for (const std::vector<int>& members : {std::vector{0, 1, 2, 3}, {0, 1}, {0, 2, 3}, {1}}) {
      if (!std::ranges::binary_search(members, transport.rank())) continue;
      for (const int length : {1, 5, 150'001}) {
        const at::Tensor tensor = at::arange(length, at::kFloat) * (transport.rank() + 1);
        transport.all_reduce(tensor, members);
        EXPECT_TRUE(tensor.equal(at::arange(length, at::kFloat) *
                                 std::reduce(members.begin(), members.end(), std::ssize(members))));
      }
    }
  });
}

TEST_P(Transports, ScatteringAndThenGatheringIsASum) {
  on_each_rank([](Transport& transport) {
    const std::vector members = {0, 1, 2, 3};
    const at::Tensor whole = at::arange(20'000, at::kFloat) * (transport.rank() + 1);
    const at::Tensor own = shard_of(whole, members, transport.rank());
    for (const Receipt receipt : transport.start_reduce_scatter(whole, own, members)) transport.wait(receipt);
    for (const Receipt receipt : transport.start_all_gather(own, whole, members)) transport.wait(receipt);
    EXPECT_TRUE(whole.equal(at::arange(20'000, at::kFloat) * 10));
  });
}

TEST_P(Transports, AllToAllDeliversPiecesOfAnyLength) {
  on_each_rank([](Transport& transport) {
    // Rank 0 sends nothing, and rank 3 receives nothing.
    const auto piece = [](int from, int to) {
      return at::full({3'000L * from * (3 - to)}, (10 * from) + to, at::kFloat);
    };
    std::vector<at::Tensor> outgoing;
    std::vector<at::Tensor> expected;
    std::vector<std::int64_t> sent;
    std::vector<std::int64_t> received;
    for (int peer = 0; peer < kRanks; ++peer) {
      sent.push_back(outgoing.emplace_back(piece(transport.rank(), peer)).numel());
      received.push_back(expected.emplace_back(piece(peer, transport.rank())).numel());
    }
    const at::Tensor incoming = at::zeros_like(at::cat(expected));
    transport.all_to_all(at::cat(outgoing), sent, incoming, received, std::vector{0, 1, 2, 3});
    EXPECT_TRUE(incoming.equal(at::cat(expected)));
  });
}

INSTANTIATE_TEST_SUITE_P(All, Transports, testing::Values("blocking", "shm", "gloo", "mixed"),
                         [](const auto& kind) { return kind.param; });

}  // namespace
}  // namespace baton
