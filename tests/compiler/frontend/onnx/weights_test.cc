#include "tests/compiler/frontend/onnx/model_files.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using OnnxWeights = OnnxFiles;
using enum WeightRole;

/// One linear layer that is called twice and one with an equal bias, as the legacy exporter folds them.
constexpr const char* folded = R"(
  g (float[N,2] x) => (float[N,2] y) <float[2,2] "onnx::MatMul_1" = {1, 2, 3, 4}, float[2] "a.bias" = {0, 0}> {
    ["Identity_0"] "b.bias" = Identity("a.bias")
    ["Identity_1"] "onnx::MatMul_2" = Identity("onnx::MatMul_1")
    ["/a/MatMul"] p = MatMul(x, "onnx::MatMul_1")
    ["/a/Add"] q = Add("a.bias", p)
    ["/a_1/MatMul"] r = MatMul(q, "onnx::MatMul_2")
    ["/b/Add"] y = Add(r, "b.bias") })";

TEST_F(OnnxWeights, AnotherProducersTensorsAreJudgedByTheirUse) {
  const auto model = load(R"(
    g (float[N,2,2] x) => (float[N,2,4] y)
    <float[2,2] t1 = {1, 0, 0, 1}, float scale = {0.5}, float[2] mask = {0, -1e9}, float[2] s = {1, 1}, float[2] b = {0, 0},
     float[2] m = {0, 0}, float[2] v = {1, 1}, float[3] zoom = {1, 1, 2}, float[2] shift = {0.1, 0.2}> {
      inline = Constant <value = float[2,2] {1, 2, 3, 4}> ()
      w = Transpose(t1)
      p = MatMul(x, w)
      q = MatMul(p, inline)
      r = Mul(q, scale)
      masked = Add(r, mask)
      shifted = Add(masked, shift)
      normal = BatchNormalization(shifted, s, b, m, v)
      y = Resize(normal, "", zoom) })");
  std::map<std::string, WeightRole> roles;
  for (const ModelWeight& weight : model->weights()) {
    roles[weight.name] = weight.role;
    EXPECT_FALSE(weight.reason.empty());
    EXPECT_EQ(weight.value.requires_grad(), weight.role == trained);
  }
  EXPECT_EQ(roles, (std::map<std::string, WeightRole>{{"t1", trained},
                                                      {"inline", trained},
                                                      {"scale", constant},
                                                      {"mask", constant},
                                                      {"s", trained},
                                                      {"b", trained},
                                                      {"m", buffer},
                                                      {"v", buffer},
                                                      {"zoom", constant},
                                                      {"shift", trained}}));
  EXPECT_THAT(model->notes(), ElementsAre(HasSubstr("training shift, although")));
}

TEST_F(OnnxWeights, AFoldedLinearWeightGetsItsNameAndShapeBack) {
  const auto model = load(folded, "pytorch");
  auto weights = weights_of(*model);
  EXPECT_THAT(weights, ElementsAre(testing::Key("a.bias"), testing::Key("a.weight"), testing::Key("b.bias")));
  EXPECT_TRUE(weights["a.weight"].value.equal(at::tensor({1.0F, 3.0F, 2.0F, 4.0F}).view({2, 2})));
  EXPECT_FALSE(weights["a.bias"].value.is_alias_of(weights["b.bias"].value));
  EXPECT_TRUE(run(*model, at::ones({1, 2})).flatten().equal(at::tensor({22.0F, 32.0F})));
  EXPECT_THAT(model->notes(), testing::IsEmpty());
}

TEST_F(OnnxWeights, AWeightWhoseNameIsLostGetsANote) {
  const auto model = load(R"(g (float[N,1,1] x) => (float[N,1,1] y) <float[1,1,1] "onnx::Conv_9" = {2}> {
    ["/conv/Conv"] y = Conv(x, "onnx::Conv_9") })",
                          "pytorch");
  EXPECT_THAT(model->notes(),
              ElementsAre(testing::AllOf(HasSubstr("onnx::Conv_9"), HasSubstr("do_constant_folding=False"))));
}

TEST_F(OnnxWeights, TheTrainedCopyComputesWithTheTrainedWeights) {
  const std::map<std::string, at::Tensor> trained = {
      {"a.weight", at::randn({2, 2})}, {"a.bias", at::randn({2})}, {"b.bias", at::randn({2})}};
  write_trained_onnx(write(parse(folded, "pytorch")), trained, folder / "trained.onnx");
  const at::Tensor x = at::randn({3, 2});
  const at::Tensor once = at::linear(x, trained.at("a.weight"), trained.at("a.bias"));
  const at::Tensor twice = at::linear(once, trained.at("a.weight"), trained.at("b.bias"));
  EXPECT_TRUE(run(*load_onnx(folder / "trained.onnx"), x).allclose(twice, 1e-5, 1e-5));
  EXPECT_FALSE(std::filesystem::exists(folder / "trained.onnx.data"));
}

TEST_F(OnnxWeights, TheCopyOfAModelWithExternalDataHasADataFileOfItsOwn) {
  onnx::ModelProto model = parse(R"(g (float[N,512] x) => (float[N,512] y)
    <float[512] weight = ["location": "w.bin"], float[512] bias = ["location": "w.bin", "offset": "2048"]> {
      p = Mul(x, weight)
      y = Add(p, bias) })");
  write("model/w.bin", std::string(4096, '\0'));
  const at::Tensor weight = at::randn({512});
  write_trained_onnx(write(model), {{"weight", weight}}, folder / "trained.onnx");
  std::filesystem::remove_all(folder / "model");
  EXPECT_TRUE(std::filesystem::exists(folder / "trained.onnx.data"));
  EXPECT_TRUE(run(*load_onnx(folder / "trained.onnx"), at::ones({1, 512}))[0].equal(weight));
}

TEST_F(OnnxWeights, WeightsOfAnotherShapeAreNotWritten) {
  EXPECT_THROW(
      write_trained_onnx(write(parse(folded, "pytorch")), {{"a.bias", at::ones({3})}}, folder / "t.onnx"),
      UserError);
  EXPECT_FALSE(std::filesystem::exists(folder / "t.onnx"));
}

}  // namespace
}  // namespace baton
