#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "passes/plan/planner.h"
#include "runtime/base/error/user_error.h"
#include "tests/passes/plan/requests.h"

namespace baton {
namespace {

using testing::HasSubstr;

class Refusal : public testing::Test {
 protected:
  /// The problem and the help.
  std::string message() const {
    try {
      make_plan(request_);
    } catch (const UserError& error) {
      return error.what() + ("; " + error.help());
    }
    return "planned";
  }

  PlanRequest request_ = request_for(even_chain(6), 2);
};

TEST_F(Refusal, MoreStagesThanTheModelHasParts) {
  request_.stages = 64;
  EXPECT_EQ(message(),
            "cannot cut the model into 64 stages: it has only 5 places to cut; pass --stages 6 or fewer");
}

TEST_F(Refusal, MoreChunksThanTheModelHasParts) {
  request_.stages = 4;
  request_.schedule = "zb-v";
  EXPECT_THAT(message(), HasSubstr("into 4 stages of 2 chunks:"));
  EXPECT_THAT(message(), HasSubstr("pass --stages 3 or fewer, or --schedule auto"));
}

TEST_F(Refusal, AnUnknownSchedule) {
  request_.schedule = "zb";
  EXPECT_THAT(message(), HasSubstr("no schedule named 'zb'; pass --schedule with one of gpipe, 1f1b,"));
}

TEST_F(Refusal, ChunksThatTheScheduleDoesNotTake) {
  request_.schedule = "1f1b";
  request_.chunks_per_stage = 2;
  EXPECT_THAT(message(), HasSubstr("1f1b takes 1 chunk on each stage, but --chunks is 2"));
}

TEST_F(Refusal, MoreCutsThanTheScheduleCanHold) {
  request_.schedule = "1f1b";
  request_.cuts = {1, 2};
  EXPECT_THAT(message(), HasSubstr("--split-at makes 3 chunks for 2 stages; pass --stages 3"));
}

TEST_F(Refusal, MoreCutsThanTheChunksCanHold) {
  request_.chunks_per_stage = 1;
  request_.cuts = {1, 2};
  EXPECT_THAT(message(), HasSubstr("can hold only 2; pass --chunks 2"));
}

TEST_F(Refusal, MoreMicrobatchesThanSamples) {
  request_.microbatches = 25;
  EXPECT_THAT(message(), HasSubstr("25 micro-batches from 24 samples; pass --microbatches 24 or fewer"));
}

TEST_F(Refusal, CountsBelowOne) {
  request_.chunks_per_stage = -1;
  EXPECT_THAT(message(), HasSubstr("--chunks is -1, but must be at least 1"));
  request_.stages = 0;
  EXPECT_THAT(message(), HasSubstr("--stages is 0"));
  request_.microbatches = 0;
  EXPECT_THAT(message(), HasSubstr("--microbatches is 0"));
}

}  // namespace
}  // namespace baton
