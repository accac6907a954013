#include "runtime/io/weights/given_weights.h"

#include <ATen/ATen.h>

#include "runtime/io/weights/model_writer.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Weight pair_named(const std::string& name, bool is_meta = false) {
  return {.name = name, .type = TensorType::fixed(DType::f32, {2}), .is_meta = is_meta};
}

GivenWeights given(const std::map<std::string, at::Tensor>& tensors, const std::vector<Weight>& weights,
                   std::vector<Need> needs = {}) {
  const auto path = scratch_folder() / "weights";
  write_safetensors(path, tensors);
  needs.resize(weights.size(), Need::required);
  return {{path}, weights, needs};
}

TEST(GivenWeights, AreFoundUnderAnyNameAndConverted) {
  Weight tied = pair_named("tied");
  tied.aliases = {"alias"};
  const at::Tensor second = at::empty({1});
  given({{"alias", at::tensor({1.0, 2.5}).to(at::kHalf)}}, {tied}).find(0)->read(1, second);
  EXPECT_EQ(second.item<float>(), 2.5);
}

TEST(GivenWeights, MissingMisshapenAndExtraTensorsAreListedTogetherWithThePrefix) {
  const std::map<std::string, at::Tensor> file = {
      {"a", at::ones({3})}, {"b", at::ones({2}, at::kChar)}, {"stray", at::ones({2})}};
  EXPECT_THAT(
      refusal_of([&] { given(file, {pair_named("m.a"), pair_named("m.b"), pair_named("m.c")}); }),
      AllOf(HasSubstr("'a' has the shape [3]"), HasSubstr("'b' holds integers"),
            HasSubstr("'m.c' is missing"), HasSubstr("'stray' is extra"), HasSubstr("prefix 'm.' added")));
}

TEST(GivenWeights, APrefixIsNeitherExchangedNorGuessed) {
  EXPECT_THAT(refusal_of([&] { given({{"module.a", at::ones({2})}}, {pair_named("model.a")}); }),
              HasSubstr("'model.' in place of 'module.'"));
  EXPECT_THAT(
      refusal_of([&] { given({{"ema.a", at::ones({2})}, {"net.a", at::zeros({2})}}, {pair_named("a")}); }),
      HasSubstr("several ways"));
}

TEST(GivenWeights, AnUnreadNameIsTiedOnlyWhereTheFilesLeaveNoDoubt) {
  const at::Tensor one = at::ones({2}), other = at::zeros({2});
  const std::vector weights = {pair_named("shared.w", true), pair_named("table.w", true),
                               pair_named("head.w", true)};
  const auto aliases = [&](const std::map<std::string, at::Tensor>& file) {
    return given(file, weights, {Need::unread}).weights()[1].aliases;
  };
  EXPECT_THAT(aliases({{"shared.w", one}, {"head.w", other}}), ElementsAre("shared.w"));
  EXPECT_THAT(aliases({{"shared.w", one}, {"table.w", one}, {"head.w", other}}), ElementsAre("shared.w"));
  EXPECT_THAT(aliases({{"shared.w", one}, {"table.w", other}, {"head.w", other}}), ElementsAre());
  EXPECT_THAT(refusal_of([&] { aliases({{"shared.w", one}}); }), HasSubstr("'table.w' is missing"));
}

TEST(GivenWeights, AnUnreadNameAmongManyIsTiedByItsElements) {
  const std::vector weights = {pair_named("shared.w", true), pair_named("a.w", true), pair_named("b.w", true),
                               pair_named("c.w", true)};
  const auto aliases = [&](const at::Tensor& shared) {
    const at::Tensor other = at::zeros({2});
    return given({{"shared.w", shared}, {"a.w", other}, {"b.w", shared}, {"c.w", other}}, weights,
                 {Need::unread})
        .weights()[2]
        .aliases;
  };
  EXPECT_THAT(aliases(at::tensor({1.0F, 2.0F})), ElementsAre("shared.w"));
  EXPECT_THAT(aliases(at::ones({2})), ElementsAre());
}

TEST(GivenWeights, ABiasOrATrainedWeightThatTheModelLacksIsRefused) {
  const std::vector weights = {pair_named("fc.weight")};
  const at::Tensor one = at::ones({2});
  EXPECT_THAT(refusal_of([&] { given({{"fc.weight", one}, {"fc.bias", one}}, weights); }),
              HasSubstr("no place for its 'fc.bias'"));
  const std::map<std::string, at::Tensor> with_head = {
      {"fc.weight", one}, {"head.weight", one}, {"head.bias", one}};
  EXPECT_THAT(given(with_head, weights).warnings(), ElementsAre(HasSubstr("extra tensors")));
  const auto path = scratch_folder() / "trained";
  write_safetensors(path, with_head, {{kOnlyTrained, "true"}});
  EXPECT_THAT(refusal_of([&] { GivenWeights({path}, weights, {Need::required}); }),
              HasSubstr("has the trained weight 'head.bias'"));
}

TEST(ModelWriter, TakesALargeWeightInPiecesOfAnyOrderAndRoundsItToItsStoredType) {
  const at::Tensor master = at::randn({3'000'001});
  const auto path = scratch_folder() / "weights";
  ModelWriter writer(
      path, {{.name = "w", .aliases = {"v"}, .type = TensorType::fixed(DType::bf16, {master.numel()})},
             pair_named("rest")});
  writer.put(0, 7, master.slice(0, 7));
  writer.put(0, 0, master.slice(0, 0, 7));
  writer.finish(source_of_tensors([](int /*weight*/) { return at::ones({2}); }));
  const auto written = read_safetensors(path);
  EXPECT_TRUE(written.at("w").equal(master.to(at::kBFloat16)));
  EXPECT_TRUE(written.at("v").equal(written.at("w")));
  EXPECT_TRUE(written.at("rest").equal(at::ones({2})));
}

}  // namespace
}  // namespace baton
