#include "tests/compiler/frontend/onnx/model_files.h"

namespace baton {
namespace {

using testing::ElementsAre;
using OnnxGraphs = OnnxFiles;

TEST_F(OnnxGraphs, FunctionsTakeAttributesAndTheirDefaults) {
  const auto model = load(R"(
    g (float[1] x) => (float[1] y) { h = local.leak(x)  y = local.outer <slope = 0.25> (h) }
    <domain: "local", opset_import: ["": 20]>
    leak <a: float = 0.5> (v) => (r) { r = LeakyRelu <alpha: float = @a> (v) }
    <domain: "local", opset_import: ["local": 1]>
    outer <slope> (v) => (r) { r = local.leak <a: float = @slope> (v) })");
  EXPECT_EQ(run(*model, at::full({1}, -8.0)).item<float>(), -1);
}

TEST_F(OnnxGraphs, ALoopEndsWhenItsConditionDoesAndSeesTheValuesAroundIt) {
  const auto model = load(R"(g (float[1] x) => (float[1] y, float[3,1] all) <bool go = {1}, int64 two = {2}> {
    y, all = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] sum, float[1] v) {
      more = Less(i, two)
      sum = Add(v, x) }> })");
  EXPECT_EQ(run(*model, at::ones({1})).item<float>(), 4);
  EXPECT_TRUE(run(*model, at::ones({1}), 1).flatten().equal(at::tensor({1.0F, 2.0F, 3.0F})));
}

TEST_F(OnnxGraphs, ModulePathsComeFromNodeNames) {
  const auto model = load(R"(g (float[1] x) => (float[1] y) <float[1] "net.dict.fc.weight" = {2}> {
    ["/net/ln/Relu"] a = Relu(x)
    ["/net/ln_2/Relu"] b = Relu(a)
    ["/blocks/blocks.0/blocks.0.1/Relu"] c = Relu(b)
    ["/blocks/blocks.0/blocks.0.1_1/Relu"] d = Relu(c)
    ["/net/fc/Mul"] y = Mul(d, "net.dict.fc.weight") })",
                          "pytorch");
  EXPECT_THAT(model->modules(), ElementsAre("net", "net.ln", "net.ln_2", "blocks", "blocks.0", "blocks.0.1",
                                            "net.dict", "net.dict.fc"));
}

TEST_F(OnnxGraphs, ALayerNormOfSingleStepsGivesTheSameWhenFused) {
  const auto model = load_onnx(write(parse(R"(
    g (float[N,3] x) => (float[N,3] y) <float[3] weight = {1, 2, 3}, float[3] bias = {4, 5, 6}> {
      two = Constant <value = float {2}> ()
      epsilon = Constant <value = float {0.5}> ()
      mean = ReduceMean <axes = [-1]> (x)
      centred = Sub(x, mean)
      squares = Pow(centred, two)
      variance = ReduceMean <axes = [-1]> (squares)
      guarded = Add(variance, epsilon)
      deviation = Sqrt(guarded)
      ratio = Div(centred, deviation)
      scaled = Mul(ratio, weight)
      y = Add(scaled, bias) })",
                                           "pytorch", 11)));
  const at::Tensor x = at::randn({4, 3});
  auto weights = weights_of(*model);
  EXPECT_TRUE(
      run(*model, x).equal(at::layer_norm(x, {3}, weights["weight"].value, weights["bias"].value, 0.5)));
}

TEST_F(OnnxGraphs, RecurrentSamplesStopAtTheirOwnLength) {
  const std::string layer =
      R"(g (float[T,N,1] x) => (float[2,N,1] last) <float[2,3,1] w = {{1, 2, 3, -1, 2, 1}},
    float[2,3,1] r = {{3, -2, 1, 1, 1, 2}}, int32[1] lengths = {{2}}> {{
      all, last = GRU <hidden_size = 1, direction = "bidirectional"> (x, w, r{}) }})";
  const at::Tensor x = at::randn({4, 1, 1});
  const at::Tensor stopped = run(*load(fmt::format(fmt::runtime(layer), R"(, "", lengths)")), x);
  EXPECT_TRUE(stopped.allclose(run(*load(fmt::format(fmt::runtime(layer), "")), x.slice(0, 0, 2))));
}

TEST_F(OnnxGraphs, RandomOperatorsDrawFromTheirDistributions) {
  at::manual_seed(0);
  const auto model = load(R"(g (float[N] x) => (float[N] a, float[N] b, float[N] c, float[N] d, float[N] e) {
    a = Bernoulli(x)
    b = RandomUniformLike <low = 2.0, high = 4.0> (x)
    c = RandomUniform <shape = [10000]> ()
    d = RandomNormalLike <mean = 5.0, scale = 0.5> (x)
    e = RandomNormal <shape = [10000]> () })");
  const std::vector<std::pair<double, double>> moments = {
      {0.2, 0.4}, {3, 0.577}, {0.5, 0.289}, {5, 0.5}, {0, 1}};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    const at::Tensor drawn = run(*model, at::full({10000}, 0.2), i);
    EXPECT_NEAR(drawn.mean().item<double>(), moments[i].first, 0.03) << i;
    EXPECT_NEAR(drawn.std().item<double>(), moments[i].second, 0.03) << i;
  }
}

TEST_F(OnnxGraphs, GlobalLpPoolTakesTheNormOfAnOptionalsElement) {
  const auto model = load(R"(g (float[1,1,2] x) => (float[1,1,1] y) {
    wrapped = Optional(x)
    element = OptionalGetElement(wrapped)
    y = GlobalLpPool(element) })");
  EXPECT_EQ(run(*model, at::tensor({3.0F, 4.0F}).view({1, 1, 2})).item<float>(), 5);
}

}  // namespace
}  // namespace baton
