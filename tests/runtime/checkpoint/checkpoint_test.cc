#include <ATen/ATen.h>

#include "runtime/io/checkpoint/export.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/safetensors/safetensors.h"
#include "tests/runtime/memory_cap.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Weight kSplit{.name = "../a:b", .type = TensorType::fixed(DType::f32, {2, 3})};
const Weight kMean{.name = "mean", .type = TensorType::fixed(DType::f32, {1}), .role = WeightRole::buffer};

class Checkpoints : public testing::Test {
 protected:
  void save(std::int64_t step, int keep = 2) {
    CheckpointManifest manifest{.step = step, .weights = {kSplit, kMean}};
    std::filesystem::create_directories(store_.path_of(step));
    for (const int rank : {0, 1}) {
      const auto path = shard_path(store_.path_of(step), rank);
      write_safetensors(path, {{piece_name(kind::kValue, 4 * rank, kSplit.name),
                                at::arange(6.0F).slice(0, 4 * rank, 4 + (4 * rank))},
                               {piece_name(kind::kValue, 0, kMean.name), at::full({1}, 2.0 * rank)}});
      manifest.shards.push_back(ShardFile::of(path));
    }
    store_.commit(manifest, keep);
  }

  std::filesystem::path out_ = scratch_folder();
  CheckpointStore store_{out_};
};

TEST_F(Checkpoints, PiecesAreJoinedAndReplicasKeepTheirOwnBuffersOrGetTheMean) {
  save(3);
  const Checkpoint checkpoint = store_.newest_whole().value();
  const auto value = [&](const Weight& weight, int own_rank = -1) {
    const at::Tensor whole = at::empty({weight.type.elements(0)});
    checkpoint.read_value(weight, 0, whole, own_rank);
    return whole;
  };
  EXPECT_TRUE(value(kSplit).equal(at::arange(6.0F)));
  EXPECT_EQ(value(kMean, 1).item<float>(), 2);
  EXPECT_EQ(value(kMean).item<float>(), 1);
  EXPECT_THAT(refusal_of([&] { checkpoint.read(kind::kValue, kSplit.name, 4, at::empty({3})); }),
              HasSubstr("lacks a part"));
}

TEST_F(Checkpoints, OnlyTheNewestAreKeptAndAnUnfinishedOneDoesNotCount) {
  for (const int step : {1, 2, 3}) save(step);
  EXPECT_THAT(store_.committed_steps(), ElementsAre(3, 2));
  std::filesystem::remove(manifest_path(store_.path_of(3)));
  EXPECT_EQ(store_.newest_whole()->manifest().step, 2);
  store_.set_aside_after(2);
  EXPECT_FALSE(std::filesystem::exists(store_.path_of(3)));
}

TEST_F(Checkpoints, AnyDamageIsReportedAndTheOneBeforeIsUsed) {
  const MemoryCap cap;
  save(1);
  save(2);
  int damages = 0;
  for (const auto& path : {manifest_path(store_.path_of(2)), shard_path(store_.path_of(2), 1)}) {
    const std::string whole = bytes_in(path);
    for (std::size_t place = 0; place + 1 < whole.size(); ++place) {
      std::string flipped = whole;
      flipped[place] = static_cast<char>(flipped[place] ^ (1 << (place % 8)));
      for (const std::string& damaged : {whole.substr(0, place), flipped}) {
        put_bytes(path, damaged);
        testing::internal::CaptureStderr();
        const std::int64_t step = store_.newest_whole()->manifest().step;
        EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("step-00000002 is damaged"))
            << path << place;
        EXPECT_EQ(step, 1);
        ++damages;
      }
    }
    put_bytes(path, whole);
  }
  EXPECT_GT(damages, 1000);
}

TEST_F(Checkpoints, ARunWhoseOnlyCheckpointIsDamagedIsNotStartedAgainSilently) {
  save(1);
  std::filesystem::remove(shard_path(store_.path_of(1), 0));
  EXPECT_THAT(refusal_of([&] { store_.newest_whole(); }), HasSubstr("--overwrite"));
  EXPECT_THAT(refusal_of([&] { export_checkpoint(out_ / "absent", out_ / "weights"); }),
              HasSubstr("no finished checkpoint"));
}

}  // namespace
}  // namespace baton
