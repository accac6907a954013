#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "runtime/app/job/flag_table.h"
#include "runtime/app/launch/check_options.h"
#include "runtime/app/launch/device.h"
#include "runtime/app/launch/placement.h"
#include "runtime/base/host/cores.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Variables = std::map<std::string, std::string>;

const Variables kSlurmStep = {{"SLURM_PROCID", "5"},
                              {"SLURM_LOCALID", "1"},
                              {"SLURM_STEP_NUM_TASKS", "8"},
                              {"SLURM_STEP_NUM_NODES", "2"},
                              {"SLURM_STEP_NODELIST", "n[03-04]"},
                              {"SLURM_JOB_ID", "77"}};

std::optional<Placement> placement_in(Variables variables, const Variables& outer = {}) {
  variables.insert(outer.begin(), outer.end());
  return find_placement([&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

TEST(Gpus, RanksMayKnowTheirsByAnyNumberButMustNotShareOne) {
  c10d::HashStore store;
  check_own_gpu(store, "a", 0);
  check_own_gpu(store, "b", 1);
  EXPECT_THAT([&] { check_own_gpu(store, "a", 2); },
              testing::ThrowsMessage<UserError>(HasSubstr("ranks 0 and 2 have the same GPU")));
}

TEST(Placement, ASlurmStepMeetsOnItsFirstHostAtAPortOfItsJob) {
  const Placement place = placement_in(kSlurmStep).value();
  EXPECT_EQ(std::tuple(place.rank, place.ranks, place.local_rank, place.on_one_host),
            std::tuple(5, 8, 1, false));
  EXPECT_EQ(place.meeting_point.host, "n03");
  EXPECT_NE(place.meeting_point.port, placement_in({{"SLURM_JOB_ID", "78"}}, kSlurmStep)->meeting_point.port);
}

TEST(Placement, ABatchScriptOrAShellIsNoRank) {
  EXPECT_FALSE(placement_in({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}));
  EXPECT_FALSE(placement_in({{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}, kSlurmStep));
}

TEST(Placement, MpichsRanksAreKnownAndSlurmsPmiIsNotTakenForThem) {
  const Variables pmi = {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}};
  const Placement place = placement_in({{"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "2"}}, pmi).value();
  EXPECT_EQ(std::tuple(place.rank, place.ranks, place.local_rank, place.on_one_host),
            std::tuple(3, 4, 1, false));
  EXPECT_EQ(placement_in(pmi, kSlurmStep)->launcher, "srun");
}

TEST(Placement, TheInnermostLauncherCounts) {
  EXPECT_EQ(placement_in({{"RANK", "2"}, {"WORLD_SIZE", "4"}}, kSlurmStep)->launcher, "torchrun");
  EXPECT_EQ(placement_in({{"OMPI_COMM_WORLD_RANK", "2"}, {"OMPI_COMM_WORLD_SIZE", "4"}}, kSlurmStep)->rank,
            2);
}

TEST(Placement, NonsenseIsNamed) {
  EXPECT_THAT(refusal_of([] { placement_in({{"RANK", "x"}, {"WORLD_SIZE", "4"}}); }),
              HasSubstr("RANK is 'x'"));
  EXPECT_THAT(refusal_of([] { placement_in({{"RANK", "4"}, {"WORLD_SIZE", "4"}}); }),
              HasSubstr("WORLD_SIZE is 4"));
}

TEST(Placement, TheFirstHostOfAListIsSpelledOut) {
  EXPECT_EQ(first_host_of("n[01-04,07],m3"), "n01");
  EXPECT_EQ(first_host_of("gpu-a,gpu-b"), "gpu-a");
  EXPECT_EQ(first_host_of("r[2,5]-n[10-12].lab"), "r2-n10.lab");
}

TEST(Placement, SoIsTheLast) {
  EXPECT_EQ(last_host_of("m3,n[01-04,07]"), "n07");
  EXPECT_EQ(last_host_of("gpu-a,gpu-b"), "gpu-b");
  EXPECT_EQ(last_host_of("r[2,5]-n[10-12].lab"), "r5-n12.lab");
}

TEST(Cores, RanksGetRunsOfTheirOwnWithinTheQuota) {
  EXPECT_THAT(share_of_cores({0, 4, 1, 5, 2}, 1, 2, 99).cores, ElementsAre(1, 5, 2));
  EXPECT_EQ(share_of_cores({0, 1, 2, 3}, 0, 1, 2.5).threads, 2);
  EXPECT_THAT(share_of_cores({0, 1}, 0, 3, 99).cores, testing::IsEmpty());
}

TEST(Flags, ImpossibleValuesAndCombinationsAreNamed) {
  const std::map<std::string, RunOptions> cases = {{"--lr", {.learning_rate = NAN}},
                                                   {"--momentum", {.optimizer = "adam", .momentum = 0.9}},
                                                   {"--betas", {.optimizer = "adam", .betas = {0.9, 1}}},
                                                   {"--epochs", {.steps = 1, .epochs = 1}},
                                                   {"--save-every", {.save_every = 0}},
                                                   {"--node-rank", {.nodes = 2}},
                                                   {"--rendezvous", {.rendezvous = "host:70000"}},
                                                   {"--optimizer", {.optimizer = "lion"}}};
  for (auto [flag, options] : cases) {
    options.data = "data";
    EXPECT_THAT(refusal_of([&] { check_flags(options); }), HasSubstr(flag));
  }
}

TEST(Flags, RanksGetEachValueExactlyAndAsOneWord) {
  const RunOptions options{
      .out = "--a b", .learning_rate = 0.1 + 0.2, .betas = {0.5, 0.25}, .drop_last = true};
  EXPECT_THAT(command_words(options),
              testing::IsSupersetOf({"--out=--a b", "--lr=0.30000000000000004", "--betas=0.5", "--betas=0.25",
                                     "--drop-last=true"}));
}

}  // namespace
}  // namespace baton
