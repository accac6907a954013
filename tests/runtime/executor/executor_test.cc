#include "runtime/engine/executor/executor.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/runtime/executor/function_builder.h"

namespace baton {
namespace {

using enum Instruction::Opcode;

/// One function and one weight `w`, called for two micro-batches.
class OneFunction : public testing::Test, public FunctionBuilder {
 protected:
  const TensorType& weight(const std::vector<std::int64_t>& sizes, WeightRole role = WeightRole::trained) {
    program_.weights = {{.name = "w", .type = TensorType::fixed(DType::f32, sizes), .role = role}};
    store_ = {.values = {at::randn(sizes)}, .gradients = {at::full(sizes, NAN)}};
    return program_.weights[0].type;
  }

  Executor& start(Step step = {}) {
    program_.functions = {function};
    program_.ranks = {{.actions = {{.microbatch = 0}, {.microbatch = 1}}}};
    executor_ = std::make_unique<Executor>(program_, 0, store_, at::kCPU);
    executor_->begin_step(std::move(step));
    return *executor_;
  }

  void expect_gradient(const at::Tensor& expected) {
    executor_->finish_gradients(std::array{0});
    EXPECT_TRUE(at::allclose(store_.gradients[0], expected, 1e-4, 1e-3));
  }

  Program program_;
  WeightStore store_;
  std::unique_ptr<Executor> executor_;
};

TEST_F(OneFunction, SizesAndInputsFollowTheSamplesAtHand) {
  program_.inputs = {{.name = "x"}};
  give(call("mul.Tensor", {call("reshape", {add(input, "x"), list({number(0, 3)})}), real(0.5)}));
  const at::Tensor x = at::randn({7, 3});
  Executor& executor = start({.samples = 7, .inputs = {x}});
  EXPECT_TRUE(executor.call(0, {0, 4}, {})[0].equal(x.narrow(0, 0, 4).flatten() * 0.5));
  EXPECT_TRUE(executor.call(0, {4, 3}, {})[0].equal(x.narrow(0, 4, 3).flatten() * 0.5));
}

TEST_F(OneFunction, AValueThatIsUsedAgainIsNotOverwritten) {
  const Argument x = argument();
  const Argument alias = call("t", {x});
  give(call("add.Tensor", {call("relu", {x}), call("t", {alias}), number(1)}));
  const at::Tensor value = at::randn({5, 5});
  std::vector<at::Tensor> arguments;
  arguments.push_back(value.clone());
  EXPECT_TRUE(start().call(0, {}, std::move(arguments))[0].equal(value.relu() + value));
}

TEST_F(OneFunction, PackedWeightsFollowAnUpdate) {
  weight({40, 30});
  give(call("mm", {argument(), call("t", {add(read, "w")})}));
  const at::Tensor x = at::randn({100, 30});
  Executor& executor = start();
  for (int step = 1; step <= 3; ++step) {
    executor.begin_step({.number = step});
    for (int part = 0; part < 2; ++part) {
      EXPECT_TRUE(at::allclose(executor.call(0, {}, {x})[0], x.mm(store_.values[0].t()), 1e-4, 1e-4));
    }
    store_.values[0].normal_();
  }
}

TEST_F(OneFunction, ProductsAreSummedOverMicroBatchesOfAnySize) {
  const TensorType& type = weight({90, 70});
  const Argument x = argument();
  add(accumulate, "w", {call("mm", {call("t", {argument()}), x}, type)});
  function.instructions.back().fused = true;
  Executor& executor = start();
  for (const std::vector<std::int64_t>& parts :
       {std::vector<std::int64_t>{3, 2}, {300, 1, 30, 30, 5}, {0, 4}, {}}) {
    executor.begin_step({});
    at::Tensor expected = at::zeros({90, 70});
    for (const std::int64_t samples : parts) {
      const at::Tensor inputs = at::randn({samples, 70}), grads = at::randn({samples, 90});
      executor.call(0, {0, samples}, {inputs, grads});
      expected += grads.t().mm(inputs);
    }
    expect_gradient(expected);
  }
}

TEST_F(OneFunction, FilterGradientsAreSummedWithAndWithoutGroups) {
  for (const std::int64_t groups : {1, 2}) {
    function = {};
    const TensorType& type = weight({32, 32 / groups, 3, 3});
    const Argument ones = list({number(1), number(1)}), grad = argument(), x = argument();
    const Argument result = call("convolution_backward",
                                 {grad,
                                  x,
                                  add(read, "w"),
                                  {},
                                  ones,
                                  ones,
                                  ones,
                                  flag(false),
                                  list({number(0), number(0)}),
                                  number(groups),
                                  list({flag(false), flag(true), flag(false)})},
                                 type);
    function.instructions.back().results = {-1, result.value, -1};
    add(accumulate, "w", {result});
    function.instructions.back().fused = true;
    const at::Tensor grads = at::randn({5, 32, 2, 2}), inputs = at::randn({5, 32, 2, 2});
    start().call(0, {}, {grads.slice(0, 0, 3), inputs.slice(0, 0, 3)});
    executor_->call(0, {}, {grads.slice(0, 3), inputs.slice(0, 3)});
    expect_gradient(
        std::get<1>(at::convolution_backward(grads, inputs, store_.values[0], std::nullopt, {1, 1}, {1, 1},
                                             {1, 1}, false, {0, 0}, groups, {false, true, false})));
  }
}

TEST_F(OneFunction, EmbeddingGradientsSkipThePaddingRow) {
  const TensorType& type = weight({6, 5});
  const Argument grad = argument();
  add(accumulate, "w",
      {call("embedding_dense_backward", {grad, argument(), number(6), number(2), flag(false)}, type)});
  function.instructions.back().fused = true;
  const at::Tensor grads = at::randn({4, 7, 5}), indices = at::randint(6, {4, 7}, at::kLong);
  start().call(0, {}, {grads, indices});
  executor_->call(0, {}, {grads, indices});
  expect_gradient(2 * at::embedding_dense_backward(grads, indices, 6, 2, false));
}

TEST_F(OneFunction, AWrittenBufferLeavesEarlierReadsAlone) {
  weight({3}, WeightRole::buffer);
  const Argument old = add(read, "w");
  add(write, "w", {call("neg", {old})});
  add(report, "total", {call("sum", {old, {}})});
  give(old);
  const at::Tensor before = store_.values[0].clone();
  EXPECT_TRUE(start().call(0, {}, {})[0].equal(before));
  EXPECT_TRUE(store_.values[0].equal(-before));
  EXPECT_NEAR(executor_->metrics().at("total").item<double>(), before.sum().item<double>(), 1e-6);
}

TEST_F(OneFunction, AFailureNamesTheOperatorAndItsPlace) {
  const Argument x = argument();
  give(call("mm", {x, x}));
  function.instructions.back().place = "head at model.py:3";
  EXPECT_THAT([&] { start().call(0, {}, {at::ones({2, 3})}); },
              testing::ThrowsMessage<std::runtime_error>(
                  testing::StartsWith("aten::mm in head at model.py:3 failed")));
}

}  // namespace
}  // namespace baton
