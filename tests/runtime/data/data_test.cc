#include <ATen/ATen.h>

#include "runtime/io/data/data_check.h"
#include "runtime/io/data/dataset.h"
#include "runtime/io/data/sample_order.h"
#include "runtime/io/safetensors/safetensors.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string refusal_of_data(const std::map<std::string, at::Tensor>& arrays) {
  const auto path = scratch_folder() / "data";
  write_safetensors(path, arrays);
  const Program program{.inputs = {{"target", {DType::i64, {{.per_sample = 1}}}, {{10, -100, "classes"}}}}};
  return refusal_of([&] { check_data(Dataset(path), program); });
}

std::vector<std::int64_t> samples_of(SampleOrder order, std::int64_t step) {
  const auto samples = order.samples_of(step);
  return {samples.begin(), samples.end()};
}

TEST(Data, ALabelOutOfRangeIsNamedWithItsSampleUnlessItIsIgnored) {
  const at::Tensor labels = at::zeros({20}, at::kLong);
  labels[13] = -100;
  EXPECT_EQ(refusal_of_data({{"target", labels}}), "");
  labels[13] = 10;
  EXPECT_THAT(refusal_of_data({{"target", labels}}),
              HasSubstr("row 13 of 'target' holds 10, but the model has 10 classes"));
}

TEST(Data, WrongNamesTypesAndLengthsAreRefused) {
  const at::Tensor labels = at::zeros({4}, at::kLong);
  EXPECT_THAT(refusal_of_data({{"y", labels}}), HasSubstr("no array 'target'"));
  EXPECT_THAT(refusal_of_data({{"target", at::zeros({4, 2})}}),
              AllOf(HasSubstr("f32[n,2]"), HasSubstr("i64[n]")));
  EXPECT_THAT(refusal_of_data({{"target", labels}, {"x", at::zeros({5})}}),
              HasSubstr("'x' has 5 samples but 'target' has 4"));
}

TEST(Data, AHeaderThatLiesIsRefusedBeforeAnythingIsAllocated) {
  const auto path = scratch_folder() / "data";
  for (const std::string& header :
       {std::string(R"({"x":{"dtype":"F32","shape":[4611686018427387904,4],"data_offsets":[0,0]}})"),
        std::string(R"({"x":{"dtype":"F32","shape":[1000],"data_offsets":[0,4000]}})"),
        std::string(R"({"x":{"dtype":"F32","shape":[-1],"data_offsets":[0,0]}})"),
        std::string(100'000, '[')}) {
    const std::uint64_t length = header.size();
    put_bytes(path, std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header);
    EXPECT_THAT(refusal_of([&] { read_safetensors(path); }), HasSubstr("is damaged"));
  }
}

TEST(Data, EachEpochHasEverySampleOnceInAnOrderThatTheSeedDecides) {
  const SampleOrder order({.samples = 50, .batch_size = 50, .seed = 1});
  const SampleOrder plain({.samples = 50, .batch_size = 50, .shuffle = false});
  EXPECT_THAT(samples_of(order, 2), testing::UnorderedElementsAreArray(samples_of(plain, 1)));
  EXPECT_EQ(samples_of(order, 2), samples_of(order, 2));
  EXPECT_NE(samples_of(order, 2), samples_of(order, 1));
  EXPECT_NE(samples_of(order, 1), samples_of(SampleOrder({.samples = 50, .batch_size = 50, .seed = 2}), 1));
}

TEST(Data, AShortLastBatchIsKeptUnlessItIsDropped) {
  EXPECT_THAT(samples_of(SampleOrder({.samples = 5, .batch_size = 2, .shuffle = false}), 3), ElementsAre(4));
  EXPECT_THAT(
      samples_of(SampleOrder({.samples = 5, .batch_size = 2, .drop_last = true, .shuffle = false}), 3),
      ElementsAre(0, 1));
}

}  // namespace
}  // namespace baton
