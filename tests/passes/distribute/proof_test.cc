#include "passes/distribute/proof.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "passes/schedule/named.h"

namespace baton {
namespace {

using Kind = Action::Kind;
using testing::HasSubstr;

Action action(Kind kind, int index = 0, int microbatch = 0, int peer = 0) {
  Action made;
  made.kind = kind;
  made.index = index;
  made.microbatch = microbatch;
  made.peer = peer;
  return made;
}

Action make(int slot, int microbatch = 0) { return action(Kind::call, slot, microbatch); }
Action send(int slot, int peer, int microbatch = 0) { return action(Kind::send, slot, microbatch, peer); }
Action receive(int slot, int peer, int microbatch = 0) {
  return action(Kind::receive, slot, microbatch, peer);
}

Action all_reduce(const std::vector<int>& weights, const std::vector<int>& ranks) {
  Action made = action(Kind::all_reduce, 0, -1);
  made.weights = weights;
  made.ranks = ranks;
  return made;
}

/// Function i makes slot i. Each rank's update is added.
Program program_of(const std::vector<std::vector<Action>>& actions_of_rank, int slots = 2,
                   int microbatches = 2) {
  Program program;
  program.microbatches = microbatches;
  program.weights.resize(2);
  program.slots.resize(slots);
  for (int slot = 0; slot < slots; ++slot) {
    Function& function = program.functions.emplace_back();
    function.name = "make" + std::to_string(slot);
    function.results = {{.value = 0, .slot = slot}};
  }
  for (const std::vector<Action>& actions : actions_of_rank) {
    program.ranks.emplace_back().actions = actions;
    program.ranks.back().actions.push_back(action(Kind::update, 0, -1));
  }
  return program;
}

std::string fault_of(const Program& program) { return find_fault(program).value_or("none"); }

std::string fault_of(const std::vector<std::vector<Action>>& actions_of_rank) {
  return fault_of(program_of(actions_of_rank));
}

/// A micro-batch goes down the chunks and back, and each call needs the slot of the one before.
Program random_pipeline(std::mt19937& random) {
  const NamedSchedule& named = named_schedules()[random() % named_schedules().size()];
  const int stages = 2 + static_cast<int>(random() % 5);
  const int microbatches = 1 + static_cast<int>(random() % 12);
  const std::vector<int> stage_of_chunk = place_chunks(named.placement, stages, named.least_chunks);
  const int moves = 2 * static_cast<int>(stage_of_chunk.size());
  const auto rank_of = [&](int move) { return stage_of_chunk[std::min(move, moves - 1 - move)]; };
  std::vector<std::vector<Action>> actions(stages);
  for (const Turn& turn : named.order(stages, named.least_chunks, microbatches)) {
    if (turn.phase == Phase::weight) continue;
    const int move = turn.phase == Phase::forward ? turn.chunk : moves - 1 - turn.chunk;
    actions[rank_of(move)].push_back(make(move, turn.microbatch));
    if (move + 1 == moves || rank_of(move + 1) == rank_of(move)) continue;
    actions[rank_of(move)].push_back(send(move, rank_of(move + 1), turn.microbatch));
    actions[rank_of(move + 1)].push_back(receive(move, rank_of(move), turn.microbatch));
  }
  Program program = program_of(actions, moves, microbatches);
  for (int move = 1; move < moves; ++move)
    program.functions[move].arguments = {{.value = 0, .slot = move - 1}};
  return program;
}

TEST(Proof, AcceptsEveryScheduleWhoseMessagesFollowOneOrder) {
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    EXPECT_EQ(fault_of(random_pipeline(random)), "none") << seed;
  }
}

TEST(Proof, RejectsAnyPipelineWithOneMessageSpoilt) {
  for (int seed = 0; seed < 1200; ++seed) {
    std::mt19937 random(seed);
    Program program = random_pipeline(random);
    std::vector<Action>& actions = program.ranks[random() % program.ranks.size()].actions;
    auto message = actions.end() - 1;
    while (message->kind != Kind::send && message->kind != Kind::receive) {
      message = actions.begin() + static_cast<int>(random() % actions.size());
    }
    switch (seed % 6) {
      case 0:
        actions.erase(message);
        break;
      case 1:
        actions.insert(message, Action(*message));
        break;
      case 2:
        message->peer = (message->peer + 1) % static_cast<int>(program.ranks.size());
        break;
      case 3:
        message->index = (message->index + 1) % static_cast<int>(program.slots.size());
        break;
      case 4:
        ++message->microbatch;
        break;
      default:
        message->kind = message->kind == Kind::send ? Kind::receive : Kind::send;
    }
    EXPECT_NE(fault_of(program), "none") << seed;
  }
}

TEST(Proof, RejectsTwoRanksThatBothSendFirst) {
  EXPECT_EQ(fault_of({{make(0), send(0, 1), receive(1, 1)}, {make(1), receive(0, 0), send(1, 0)}}), "none");
  EXPECT_EQ(fault_of({{make(0), send(0, 1), receive(1, 1)}, {make(1), send(1, 0), receive(0, 0)}}),
            "the ranks would deadlock\n"
            "  rank 0 waits to send slot 0 of micro-batch 0 to rank 1 (action 1)\n"
            "  rank 1 waits to send slot 1 of micro-batch 0 to rank 0 (action 1)");
}

TEST(Proof, RejectsARingOfSends) {
  EXPECT_THAT(fault_of({{make(0), send(0, 1), receive(0, 2)},
                        {make(0), send(0, 2), receive(0, 0)},
                        {make(0), send(0, 0), receive(0, 1)}}),
              HasSubstr("deadlock"));
}

TEST(Proof, RejectsMessagesThatOnlyTagsCouldMatch) {
  EXPECT_THAT(fault_of({{make(0, 0), make(0, 1), send(0, 1, 0), send(0, 1, 1)},
                        {receive(0, 0, 1), receive(0, 0, 0)}}),
              HasSubstr("the two ends of a message disagree"));
}

TEST(Proof, RejectsCollectivesThatDisagreeOrCross) {
  const Action first = all_reduce({0}, {0, 1});
  EXPECT_EQ(fault_of({{first, first}, {first, first}}), "none");
  EXPECT_THAT(fault_of({{first}, {all_reduce({1}, {0, 1})}}), HasSubstr("members of an all-reduce disagree"));
  EXPECT_THAT(fault_of({{first}, {make(0)}}), HasSubstr("rank 1 has reached its update"));
  EXPECT_THAT(fault_of({{make(0), send(0, 1), first}, {first, receive(0, 0)}}), HasSubstr("deadlock"));
  const Action second = all_reduce({0}, {1, 2});
  const Action third = all_reduce({0}, {0, 2});
  EXPECT_THAT(fault_of({{first, third}, {second, first}, {third, second}}), HasSubstr("deadlock"));
}

/// Two ranks of one replica. Each calls a function of its own, with these collectives.
Program tensor_ranks_with(const std::vector<std::string>& first, const std::vector<std::string>& second) {
  Program program = program_of({{make(0)}, {make(1)}});
  program.ranks[1].tensor_rank = 1;
  for (const int tensor_rank : {0, 1}) {
    Function& function = program.functions[tensor_rank];
    function.values = {{DType::f32, {{.fixed = 4}}}};
    for (const std::string& name : tensor_rank == 0 ? first : second) {
      Instruction& collective = function.instructions.emplace_back();
      collective.opcode = Instruction::Opcode::collective;
      collective.name = name;
      collective.over = MeshAxis::tensor;
      collective.arguments.emplace_back().kind = Argument::Kind::value;
    }
  }
  return program;
}

TEST(Proof, RejectsACollectiveThatOneRankLacksOrHasOutOfOrder) {
  const std::vector<std::string> both = {"all_reduce", "all_gather"};
  EXPECT_EQ(fault_of(tensor_ranks_with(both, both)), "none");
  EXPECT_THAT(fault_of(tensor_ranks_with(both, {"all_reduce"})),
              HasSubstr("all_gather of f32[4] among the parts meets nothing"));
  EXPECT_THAT(fault_of(tensor_ranks_with(both, {})), HasSubstr("rank 1 has reached its update"));
  EXPECT_THAT(fault_of(tensor_ranks_with(both, {"all_gather", "all_reduce"})),
              HasSubstr("all_reduce of f32[4] among the parts meets all_gather"));
}

TEST(Proof, RejectsTensorRanksThatMeetWithOtherSizesOrMicrobatches) {
  Program sizes = tensor_ranks_with({"all_reduce"}, {"all_reduce"});
  Program microbatches = sizes;
  sizes.functions[1].values[0].shape[0].fixed = 5;
  EXPECT_THAT(fault_of(sizes), HasSubstr("meets all_reduce of f32[5]"));
  microbatches.ranks[1].actions[0].microbatch = 1;
  EXPECT_THAT(fault_of(microbatches), HasSubstr("at different micro-batches"));
}

TEST(Proof, RejectsASendThatCrossesACollective) {
  Program program = tensor_ranks_with({"all_reduce"}, {"all_reduce"});
  program.ranks[0].actions.insert(program.ranks[0].actions.begin() + 1, send(0, 1));
  program.ranks[1].actions.insert(program.ranks[1].actions.begin(), receive(0, 0));
  EXPECT_THAT(fault_of(program), HasSubstr("deadlock"));
}

TEST(Proof, RejectsASlotThatIsUsedBeforeItIsFilled) {
  EXPECT_THAT(fault_of({{make(0, 1), send(0, 1)}, {receive(0, 0)}}),
              HasSubstr("neither made nor received slot 0"));
  Program program = program_of({{make(0), send(0, 1)}, {make(1), receive(0, 0)}});
  program.functions[1].arguments = {{.value = 0, .slot = 0}};
  EXPECT_THAT(fault_of(program), HasSubstr("rank 1 cannot call make1"));
}

TEST(Proof, ASlotOfTheWholeBatchServesEveryMicrobatch) {
  Program program = program_of({{make(0, -1), make(1, 0), make(1, 1)}});
  program.functions[1].arguments = {{.value = 0, .slot = 0}};
  EXPECT_THAT(fault_of(program), HasSubstr("slot 0 belongs to a micro-batch"));
  program.slots[0].whole_batch = true;
  EXPECT_EQ(fault_of(program), "none");
}

TEST(Proof, RejectsActionsThatNameWhatIsNotThere) {
  const auto alone = [](const Action& only) { return fault_of(program_of({{only}})); };
  EXPECT_THAT(alone(make(2)), HasSubstr("no such function"));
  EXPECT_THAT(alone(make(0, 2)), HasSubstr("there are 2 micro-batches"));
  EXPECT_THAT(alone(receive(0, 1)), HasSubstr("no such rank"));
  EXPECT_THAT(alone(receive(0, 0)), HasSubstr("wait for itself"));
  EXPECT_THAT(alone(all_reduce({2}, {0})), HasSubstr("no weight 2"));
  EXPECT_THAT(alone(all_reduce({0}, {0, 1})), HasSubstr("no rank 1"));
  EXPECT_THAT(alone(all_reduce({0}, {0, 0})), HasSubstr("listed twice"));
  EXPECT_THAT(alone(all_reduce({0}, {})), HasSubstr("not one of those ranks"));
  EXPECT_THAT(alone(action(Kind::update)), HasSubstr("must be its last action"));
  EXPECT_THAT(fault_of({{receive(2, 1)}, {make(0)}}), HasSubstr("no slot 2"));
  Program endless = program_of({{make(0)}});
  endless.ranks[0].actions.pop_back();
  EXPECT_EQ(fault_of(endless), "rank 0 does not end in an update");
}

}  // namespace
}  // namespace baton
