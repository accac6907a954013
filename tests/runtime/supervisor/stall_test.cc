#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "runtime/app/supervisor/pulse.h"
#include "runtime/app/supervisor/supervisor.h"
#include "runtime/engine/transport/backend.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using testing::HasSubstr;
using namespace std::chrono_literals;

/// As with NCCL, waiting returns at once. The first `healthy` messages arrive, and the rest once `is_mended`.
class StallingBackend final : public c10d::Backend {
 public:
  StallingBackend(int rank, int ranks, int healthy, const std::atomic<bool>& is_mended)
      : Backend(rank, ranks), healthy_(healthy), is_mended_(is_mended) {}

  // NOLINTNEXTLINE(readability-const-return-type): the base class declares it so.
  const std::string getBackendName() const override { return "stalling"; }

  c10::intrusive_ptr<c10d::Work> recv(std::vector<at::Tensor>& /*tensors*/, int /*peer*/,
                                      int /*tag*/) override {
    return c10::make_intrusive<Message>(healthy_-- > 0, is_mended_);
  }

  /// As with NCCL, the tensor stays with the backend for as long as the device has not sent it.
  c10::intrusive_ptr<c10d::Work> send(std::vector<at::Tensor>& tensors, int /*peer*/, int /*tag*/) override {
    sent_.push_back(tensors[0]);
    return c10::make_intrusive<Message>(true, is_mended_);
  }

 private:
  class Message final : public c10d::Work {
   public:
    Message(bool arrives, const std::atomic<bool>& is_mended) : arrives_(arrives), is_mended_(is_mended) {}
    bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
    bool isCompleted() override { return arrives_ || is_mended_; }

   private:
    bool arrives_;
    const std::atomic<bool>& is_mended_;
  };

  std::vector<at::Tensor> sent_;
  int healthy_;
  const std::atomic<bool>& is_mended_;
};

TEST(DeviceBackend, KeepsNoMoreSentTensorsThanTheMemoryPlanCounts) {
  const std::atomic<bool> is_mended = false;
  const auto transport = backend_transport(
      c10::make_intrusive<c10d::HashStore>(), 0, 2, [&](const auto& /*store*/, int place, int size) {
        return c10::make_intrusive<StallingBackend>(place, size, 0, is_mended);
      });
  std::vector<at::Tensor> tensors;
  while (tensors.size() < 20) transport->send(1, tensors.emplace_back(at::empty({1})));
  const auto is_kept = [](const at::Tensor& tensor) {
    return tensor.use_count() > 1 || tensor.storage().use_count() > 1;
  };
  EXPECT_EQ(std::ranges::count_if(tensors, is_kept), kMostOpenSends);
}

/// Each rank receives from the next, once a step. The parameter is how many steps the host starts before it
/// blocks where nobody sees it.
class Stall : public testing::TestWithParam<int> {};

TEST_P(Stall, EndsTheRunAndNamesWhoWaitedForWhom) {
  constexpr int kRanks = 3;
  constexpr int kHealthy = 4;
  std::atomic<bool> is_mended = false;
  std::atomic<int> most_steps = 0;
  std::vector<Descriptor> sockets;
  std::vector<std::jthread> ranks;
  for (int rank = 0; rank < kRanks; ++rank) {
    auto [own, theirs] = socket_pair();
    sockets.push_back(std::move(own));
    ranks.emplace_back([&, rank, line = std::move(theirs)]() mutable {
      Pulse pulse(std::move(line), rank, "the test", 60, [](const Verdict&) {});
      const auto transport =
          backend_transport(c10::make_intrusive<c10d::HashStore>(), rank, kRanks,
                            [&](const auto& /*store*/, int place, int size) {
                              return c10::make_intrusive<StallingBackend>(place, size, kHealthy, is_mended);
                            });
      for (int step = 1; step <= GetParam() && !is_mended && pulse.may_begin(step); ++step) {
        if (rank == 0) most_steps = step;
        transport->wait(transport->receive((rank + 1) % kRanks, at::empty({1})));
      }
      while (!is_mended) std::this_thread::sleep_for(1ms);
    });
  }
  Supervisor supervisor(std::move(sockets), 2, {});
  std::optional<Verdict> verdict;
  for (const auto end = std::chrono::steady_clock::now() + 30s;
       !verdict && std::chrono::steady_clock::now() < end;)
    verdict = supervisor.watch();
  EXPECT_LT(most_steps, 20);
  is_mended = true;
  ranks.clear();

  const Verdict found = verdict.value_or(Verdict());
  EXPECT_EQ(found.ending, Ending::broken);
  EXPECT_THAT(found.message, HasSubstr("a GPU hangs"));
  EXPECT_THAT(found.message, testing::ContainsRegex("rank 0 was in step [0-9]+, waiting for rank 1"));
  EXPECT_THAT(found.message, testing::ContainsRegex("rank 2 was in step [0-9]+, waiting for rank 0"));
}

INSTANTIATE_TEST_SUITE_P(HostBlocksElsewhereOrRunsOn, Stall, testing::Values(6, 1000));

}  // namespace
}  // namespace baton
