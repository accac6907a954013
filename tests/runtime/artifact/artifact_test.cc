#include "runtime/program/artifact/artifact.h"

#include <ATen/ATen.h>

#include <random>

#include "runtime/program/artifact/malformed.h"
#include "runtime/program/artifact/records.h"
#include "tests/runtime/chain.h"
#include "tests/runtime/memory_cap.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

using testing::HasSubstr;

const Chain kChain{.width = 8, .tied = true, .replicas = {2, 2}, .shard = Sharding::full};

std::filesystem::path written() {
  const auto path = scratch_folder() / "model.baton";
  write_artifact(path, kChain.program(), {{"plan", "two stages"}},
                 [](const Weight& weight) { return kChain.initial(weight.name[1] - '0'); });
  return path;
}

std::string everything_in(const Artifact& artifact) {
  std::string bytes = encode_program(artifact.program()) + artifact.text("plan").value_or("");
  for (int weight = 0; weight < kChain.weights(); ++weight) {
    const at::Tensor contents = artifact.weight(weight).read(0, kChain.width * kChain.width);
    bytes.append(static_cast<const char*>(contents.const_data_ptr()), contents.nbytes());
  }
  return bytes;
}

TEST(Artifact, GivesBackWhatWasWritten) {
  const Artifact artifact(written());
  EXPECT_EQ(encode_program(artifact.program()), encode_program(kChain.program()));
  EXPECT_EQ(artifact.program().shard, Sharding::full);
  EXPECT_EQ(artifact.text("plan"), "two stages");
  EXPECT_EQ(artifact.text("absent"), std::nullopt);
  EXPECT_TRUE(artifact.weight(2).read(3, 5).equal(kChain.initial(2).view(-1).narrow(0, 3, 5)));
}

TEST(Artifact, KeepsAWeightsTypesAndTheSignOfZeroAndStoresNothingForAMetaWeight) {
  Program program = kChain.program();
  program.weights[0].computed = DType::bf16;
  program.weights[0].master = DType::f32;
  for (Weight& weight : program.weights) weight.is_meta = true;
  program.functions[0].instructions[0].arguments.push_back({.kind = Argument::Kind::real, .real = -0.0});
  const auto path = scratch_folder() / "model.baton";
  write_artifact(path, program, {}, nullptr);
  const Program read = Artifact(path).program();
  EXPECT_EQ(read.weights[0].computed, DType::bf16);
  EXPECT_EQ(read.weights[0].master, DType::f32);
  EXPECT_EQ(read.weights[1].master, std::nullopt);
  EXPECT_TRUE(read.weights[1].is_meta);
  EXPECT_TRUE(std::signbit(read.functions[0].instructions[0].arguments.back().real));
}

TEST(Artifact, AFailedWriteLeavesTheEarlierFileAndNothingElse) {
  const auto path = written();
  const std::string before = bytes_in(path);
  EXPECT_THROW(write_artifact(path, kChain.program(), {}, [](const Weight&) { return at::zeros({1}); }),
               std::logic_error);
  EXPECT_EQ(bytes_in(path), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path.parent_path()), {}), 1);
}

TEST(Artifact, EveryTruncationAndEveryFlippedBitThatMattersIsRefused) {
  const MemoryCap cap;
  const auto path = written();
  const std::string whole = bytes_in(path);
  const std::string contents = everything_in(Artifact(path));
  ASSERT_GT(whole.size(), 1000);
  for (std::size_t place = 0; place < whole.size(); ++place) {
    put_bytes(path, whole.substr(0, place));
    EXPECT_THAT(refusal_of([&] { (void)Artifact(path); }), HasSubstr(path.string())) << place;
    std::string flipped = whole;
    flipped[place] = static_cast<char>(flipped[place] ^ (1 << (place % 8)));
    put_bytes(path, flipped);
    // Only the padding between sections has no checksum.
    if (refusal_of([&] { Artifact(path).verify(); }).empty())
      EXPECT_EQ(everything_in(Artifact(path)), contents) << place;
  }
}

TEST(Artifact, AScrambledProgramIsMalformedOrValid) {
  const MemoryCap cap;
  const std::string whole = encode_program(kChain.program());
  std::mt19937 random(1);
  int malformed = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = whole;
    for (int change = 0; change <= round % 3; ++change)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      decode_program(bytes);
    } catch (const Malformed&) {
      ++malformed;
    }
  }
  EXPECT_GT(malformed, 2500);
}

}  // namespace
}  // namespace baton
