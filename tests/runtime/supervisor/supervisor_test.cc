#include "runtime/app/supervisor/supervisor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "runtime/app/supervisor/pulse.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using enum Note::Kind;

class Supervising : public testing::Test {
 protected:
  Supervisor supervisor_of(int ranks, double timeout, Supervisor::Commit commit = {}) {
    std::vector<Descriptor> sockets;
    for (int rank = 0; rank < ranks; ++rank) {
      auto [own, theirs] = socket_pair();
      sockets.push_back(std::move(own));
      ends_.push_back(std::move(theirs));
    }
    return {std::move(sockets), timeout, std::move(commit)};
  }

  /// Sends each rank's note again and again.
  Verdict verdict_on(Supervisor& supervisor, const std::map<int, Note>& notes) {
    std::map<int, Channel> channels;
    for (const auto& [rank, note] : notes) channels.emplace(rank, std::move(ends_[rank]));
    while (true) {
      for (const auto& [rank, note] : notes) channels.at(rank).send(note);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (const std::optional<Verdict> verdict = supervisor.watch()) return *verdict;
    }
  }

  std::vector<Descriptor> ends_;
};

TEST_F(Supervising, TheCauseIsNamedAndNotTheRankThatLostIt) {
  Supervisor supervisor = supervisor_of(3, 60);
  ends_[2] = Descriptor();
  const Verdict verdict =
      verdict_on(supervisor, {{0, {failed, precedence::kPeerLost, "rank 0 lost", Ending::broken}},
                              {1, {stalled, 0, "waiting for rank 2"}}});
  EXPECT_EQ(verdict.ending, Ending::broken);
  EXPECT_THAT(verdict.message,
              AllOf(testing::StartsWith("error: rank 2 ended"), HasSubstr("rank 1 was waiting for rank 2")));
}

TEST_F(Supervising, ASilentRankIsNamedAfterTheTimeout) {
  Supervisor supervisor = supervisor_of(2, 0.2);
  EXPECT_THAT(verdict_on(supervisor, {{0, {working}}}).message, HasSubstr("rank 1 has not answered"));
}

TEST_F(Supervising, RanksThatOnlyWaitForEachOtherAreEnded) {
  Supervisor supervisor = supervisor_of(2, 0.2);
  EXPECT_THAT(verdict_on(supervisor, {{0, {stalled}}, {1, {stalled}}}).message,
              HasSubstr("waited for each other"));
}

TEST_F(Supervising, ACheckpointIsCommittedOnlyWithAllShards) {
  std::vector<std::vector<std::string>> commits;
  Supervisor supervisor = supervisor_of(
      2, 60,
      [&](std::int64_t /*step*/, const std::vector<std::string>& shares) { commits.push_back(shares); });
  Channel first(std::move(ends_[0]));
  Channel second(std::move(ends_[1]));
  second.send({saved, 4, "b"});
  second.send({saved, 8, "later"});
  supervisor.watch();
  EXPECT_TRUE(commits.empty());
  first.send({saved, 4, "a"});
  supervisor.watch();
  EXPECT_THAT(commits, testing::ElementsAre(testing::ElementsAre("a", "b")));
}

TEST_F(Supervising, RanksOfDifferentSpeedsStopAfterTheSameStep) {
  Supervisor supervisor = supervisor_of(3, 60);
  std::array<std::atomic<std::int64_t>, 3> steps{};
  std::vector<std::jthread> ranks;
  ranks.reserve(steps.size());
  for (int rank = 0; rank < 3; ++rank) {
    ranks.emplace_back([&, rank] {
      Pulse pulse(std::move(ends_[rank]), rank, "the test", 60, {});
      for (; pulse.may_begin(steps[rank] + 1); ++steps[rank])
        std::this_thread::sleep_for(std::chrono::microseconds(500 * (rank + 1)));
      pulse.leave({.kind = done, .text = "stopped"});
    });
  }
  while (steps[2] < 5) supervisor.watch();
  supervisor.request_stop();
  std::optional<Verdict> verdict;
  while (!verdict) verdict = supervisor.watch();
  for (int rank = 0; rank < 3; ++rank) supervisor.dismiss(rank, *verdict, false);
  EXPECT_EQ(verdict->ending, Ending::stopped);
  EXPECT_EQ(steps[0], steps[1]);
  EXPECT_EQ(steps[0], steps[2]);
}

}  // namespace
}  // namespace baton
