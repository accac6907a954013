#include "runtime/engine/executor/cpu_kernels.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "runtime/base/error/user_error.h"
#include "runtime/engine/executor/dispatch.h"
#include "runtime/engine/kernels/half_product.h"

namespace baton {
namespace {

using std::int64_t;
using torch::jit::Stack;
using Sizes = std::vector<int64_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

c10::List<bool> flags(bool first, bool second, bool third) { return c10::List<bool>({first, second, third}); }

/// Compares each kernel with LibTorch's in float64.
class CpuKernels : public testing::Test {
 protected:
  void SetUp() override { at::manual_seed(1); }

  int64_t between(int64_t least, int64_t most) { return std::uniform_int_distribution(least, most)(random_); }
  int64_t one_of(const Sizes& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  bool coin() { return between(0, 1) == 1; }
  c10::IValue maybe(const at::Tensor& tensor) { return coin() ? c10::IValue(tensor) : c10::IValue(); }

  /// With its axes in any order in memory, and perhaps gaps between its elements.
  at::Tensor scattered(const Sizes& sizes) {
    Sizes order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    Sizes strides(sizes.size());
    int64_t extent = one_of({1, 1, 1, 2});
    for (const int64_t axis : order) {
      strides[axis] = extent;
      extent *= sizes[axis] + one_of({0, 0, 3});
    }
    return at::randn({extent + 1}).as_strided(sizes, strides, 1);
  }

  at::Tensor spoiled(const at::Tensor& tensor,
                     const std::vector<float>& values = {kNan, kInfinity, -kInfinity}) {
    for (const float value : values) {
      at::Tensor element = tensor;
      while (element.dim() > 0) element = element[between(0, element.size(0) - 1)];
      element.fill_(value);
    }
    return tensor;
  }

  static Stack reference(const std::string& name, Stack stack) {
    for (c10::IValue& argument : stack) {
      if (argument.isTensor() && argument.toTensor().is_floating_point())
        argument = argument.toTensor().to(at::kDouble).contiguous();
    }
    DispatchedOperator(name).call(stack);
    return stack;
  }

  Stack fast(const std::string& name, Stack stack) {
    EXPECT_TRUE(cpu_kernel_for(name, context_.optimizations)(stack, context_)) << name << " was declined";
    return stack;
  }

  /// Returns the kernel's results.
  Stack expect_agreement(const std::string& name, const Stack& arguments) {
    std::string operands = name;
    for (const c10::IValue& argument : arguments) {
      const at::Tensor& tensor = tensor_in(argument);
      operands += tensor.defined() ? fmt::format(" {}/{}", tensor.sizes().vec(), tensor.strides().vec())
                                   : c10::str(" ", argument);
    }
    SCOPED_TRACE(operands);
    // The reference comes second, so it also shows that the operands were left alone.
    Stack actual = fast(name, arguments);
    const Stack expected = reference(name, arguments);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const at::Tensor& wanted = tensor_in(expected[i]);
      if (!wanted.defined() || wanted.numel() == 0) continue;
      const at::Tensor got = tensor_in(actual.at(i)).to(wanted.scalar_type());
      const auto scale = wanted.to(at::kDouble).nan_to_num(0, 0, 0).abs().max().item<double>();
      EXPECT_TRUE(got.sizes() == wanted.sizes() && at::allclose(got, wanted, 1e-5, 4e-6 * (scale + 1), true))
          << "result " << i;
    }
    return actual;
  }

  void expect_convolutions_agree(const at::Tensor& input, const Sizes& weight_sizes, const Sizes& stride,
                                 const Sizes& padding, const Sizes& dilation) {
    const at::Tensor weight = at::randn(weight_sizes);
    const Sizes none(stride.size());
    const Stack out = expect_agreement(
        "aten::convolution",
        {input, weight, maybe(at::randn({weight.size(0)})), stride, padding, dilation, false, none, 1});
    expect_agreement("aten::convolution_backward",
                     {scattered(out[0].toTensor().sizes().vec()), input, weight, Sizes{weight.size(0)},
                      stride, padding, dilation, false, none, 1, flags(true, true, true)});
  }

  std::mt19937_64 random_{1};
  Program program_;
  WeightStore weights_;
  Context context_{.program = program_,
                   .weights = weights_,
                   .device = at::kCPU,
                   .optimizations = Optimizations(at::kCPU, "")};
};

TEST_F(CpuKernels, MatrixProductsAgreeOnAnySizesAndStrides) {
  const Sizes sizes = {1, 2, 7, 16, 17, 48, 64, 65, 100, 128, 301, 530};
  for (int round = 0; round < 200; ++round) {
    const int64_t rows = one_of(sizes), depth = one_of(sizes), columns = one_of(sizes);
    const at::Tensor a = round % 10 == 0 ? spoiled(scattered({rows, depth})) : scattered({rows, depth});
    const at::Tensor b =
        round % 10 == 1 ? at::randn({depth, 1}).expand({depth, columns}) : scattered({depth, columns});
    coin() ? expect_agreement("aten::mm", {a, b})
           : expect_agreement("aten::addmm", {scattered({columns}), a, b, 1, 1});
  }
}

TEST_F(CpuKernels, ConvolutionsAgreeOnAnyWindow) {
  for (int round = 0; round < 120; ++round) {
    Sizes input = {between(1, 5), one_of({1, 3, 4, 16, 21, 50})};
    Sizes weight = {one_of({1, 4, 16, 19, 70}), input[1]};
    Sizes stride, padding, dilation;
    for (int64_t axis = one_of({1, 2, 2, 2}); axis > 0; --axis) {
      weight.push_back(one_of({1, 2, 3, 3, 5}));
      stride.push_back(between(1, 3));
      padding.push_back(between(0, 3));
      dilation.push_back(one_of({1, 1, 2}));
      input.push_back(
          std::max<int64_t>(1, ((weight.back() - 1) * dilation.back()) + 1 - (2 * padding.back())) +
          between(0, 9));
    }
    expect_convolutions_agree(scattered(input), weight, stride, padding, dilation);
  }
}

TEST_F(CpuKernels, ConvolutionsAgreeBeyondTheCache) {
  expect_convolutions_agree(at::randn({5, 590, 3, 2}), {70, 590, 3, 3}, {1, 1}, {1, 1}, {1, 1});
  expect_convolutions_agree(at::randn({3, 66, 4, 4}), {600, 66, 3, 3}, {2, 2}, {1, 1}, {1, 1});
  expect_convolutions_agree(at::randn({19, 17, 30, 31}), {8, 17, 3, 3}, {1, 1}, {1, 1}, {1, 1});
  expect_convolutions_agree(at::randn({2, 3, 40, 41}), {65, 3, 7, 7}, {2, 2}, {3, 3}, {1, 1});
}

TEST_F(CpuKernels, NotFiniteInputsOfAConvolutionReachOnlyTheirWindows) {
  expect_agreement("aten::convolution",
                   {spoiled(at::randn({2, 3, 9, 9})), at::randn({5, 3, 3, 3}), c10::IValue(), Sizes{1, 1},
                    Sizes{1, 1}, Sizes{1, 1}, false, Sizes{0, 0}, 1});
}

TEST_F(CpuKernels, AttentionAgreesWithAndWithoutMasks) {
  for (int round = 0; round < 60; ++round) {
    const int64_t batch = between(1, 2), heads = between(1, 3), depth = one_of({1, 8, 20, 64, 80});
    const int64_t length = one_of({1, 5, 32, 33, 100, 270}), keys = coin() ? length : one_of({1, 7, 64, 90});
    const at::Tensor query = scattered({batch, heads, length, depth}),
                     key = scattered({batch, heads, keys, depth}),
                     value = scattered({batch, heads, keys, depth});
    const at::Tensor bias = scattered({one_of({1, batch}), one_of({1, heads}), one_of({1, length}), keys});
    const c10::IValue mask = maybe(bias.masked_fill(bias > 0.5, -kInfinity));
    const bool causal = coin();
    expect_agreement("baton::attention", {query, key, value, mask, causal, 0.2});
    const Stack exact = reference("baton::attention", {query, key, value, mask, causal, 0.2});
    expect_agreement("baton::attention_backward", {scattered(query.sizes().vec()), query, key, value, mask,
                                                   exact[0], exact[1], causal, 0.2});
  }
}

TEST_F(CpuKernels, GradientsOfAFusedProjectionAreJoinedWithoutACopy) {
  const std::vector<at::Tensor> parts = at::randn({2, 9, 3, 4, 8}).permute({2, 0, 3, 1, 4}).unbind(0);
  const Stack out = reference("baton::attention", {parts[0], parts[1], parts[2], c10::IValue(), true, 0.3});
  const Stack grads = expect_agreement(
      "baton::attention_backward",
      {at::randn({2, 4, 9, 8}), parts[0], parts[1], parts[2], c10::IValue(), out[0], out[1], true, 0.3});
  const std::vector list = {grads[0].toTensor(), grads[1].toTensor(), grads[2].toTensor()};
  const at::Tensor stacked = fast("aten::stack", {list, 0})[0].toTensor();
  EXPECT_TRUE(stacked.equal(at::stack(list)));
  EXPECT_TRUE(stacked.is_alias_of(list[0]) && stacked.permute({1, 3, 0, 2, 4}).is_contiguous());
}

TEST_F(CpuKernels, OnlyNeighboursInOrderAreConcatenatedAsAView) {
  const at::Tensor whole = at::randn({4, 12});
  const std::vector<at::Tensor> parts = whole.chunk(3, 1);
  EXPECT_TRUE(fast("aten::cat", {parts, -1})[0].toTensor().equal(whole));
  std::array stacks = {Stack{parts, 0}, Stack{std::vector{parts[0], parts[2]}, 1},
                       Stack{std::vector{parts[1], parts[0]}, 1}};
  for (Stack& stack : stacks) {
    EXPECT_FALSE(cpu_kernel_for("aten::cat", context_.optimizations)(stack, context_));
  }
}

TEST_F(CpuKernels, LayerNormsAgree) {
  for (int round = 0; round < 40; ++round) {
    const Sizes sizes = {between(1, 70), between(1, 5), one_of({5, 16, 33, 256})};
    const Sizes normalized(sizes.begin() + between(1, 2), sizes.end());
    const at::Tensor input = round % 8 == 0 ? spoiled(scattered(sizes), {kNan}) : scattered(sizes);
    const c10::IValue weight = maybe(scattered(normalized)), bias = maybe(scattered(normalized));
    const Stack out = expect_agreement("aten::native_layer_norm", {input, normalized, weight, bias, 1e-5});
    expect_agreement("aten::native_layer_norm_backward",
                     {scattered(sizes), input, normalized, out[1], out[2], weight, bias,
                      flags(coin(), !weight.isNone(), !bias.isNone())});
  }
}

TEST_F(CpuKernels, BatchNormsAgreeAlsoFarFromZero) {
  for (int round = 0; round < 40; ++round) {
    const int64_t channels = one_of({1, 5, 16, 70});
    at::Tensor input = coin() ? at::randn({between(8, 90), channels})
                              : at::randn({between(2, 9), between(1, 20), 7, channels}).permute({0, 3, 1, 2});
    input.add_(one_of({0, 20}));
    if (round % 8 == 0) spoiled(input, {kNan});
    const c10::IValue weight = maybe(scattered({channels})), mean = maybe(at::randn({channels}));
    const c10::IValue variance = mean.isNone() ? mean : c10::IValue(at::rand({channels}));
    const Stack out = expect_agreement(
        "baton::batch_norm", {input, weight, maybe(at::randn({channels})), mean, variance, 0.1, 1e-5});
    expect_agreement("aten::native_batch_norm_backward",
                     {at::randn(input.sizes()), input, weight, mean, variance, out[1], out[2], true, 1e-5,
                      flags(coin(), true, true)});
  }
}

TEST_F(CpuKernels, MaxPoolsAgreeAlsoOnTies) {
  for (int round = 0; round < 40; ++round) {
    const at::Tensor input =
        spoiled(scattered({between(1, 3), one_of({4, 16, 37}), between(3, 12), between(3, 12)}).round_());
    const Sizes kernel = {between(2, 3), between(2, 3)}, padding = {between(0, 1)}, ones = {1, 1};
    const Sizes stride = coin() ? Sizes() : Sizes{between(1, 2), between(1, 3)};
    const Stack out =
        expect_agreement("aten::max_pool2d_with_indices", {input, kernel, stride, padding, ones, false});
    expect_agreement("aten::max_pool2d_with_indices_backward",
                     {scattered(out[0].toTensor().sizes().vec()), input, kernel, stride, padding, ones, false,
                      out[1].toTensor().contiguous()});
  }
}

TEST_F(CpuKernels, PointwiseKernelsAgree) {
  for (const int64_t count : {1, 15, 16, 77, 20001}) {
    const at::Tensor x = spoiled(at::randn({3, count}).t() * 4), y = spoiled(at::randn({3, count}).t());
    expect_agreement("aten::add.Tensor", {x, y, 1});
    expect_agreement("aten::mul.Tensor", {x, y});
    expect_agreement("aten::relu", {x});
    expect_agreement("aten::threshold_backward", {y, x, 0});
    expect_agreement("aten::sum.dim_IntList", {x.contiguous(), Sizes{0}, coin(), c10::IValue()});
    expect_agreement("aten::sum.dim_IntList",
                     {at::randn({count, 4, 8}), Sizes{1, -3}, coin(), c10::IValue()});
    for (const char* form : {"none", "tanh"}) {
      // At infinity, LibTorch's own kernels differ from each other.
      const at::Tensor finite = x.nan_to_num(kNan, 30, -30);
      expect_agreement("aten::gelu", {finite, form});
      expect_agreement("aten::gelu_backward", {y.nan_to_num(kNan, 1, -1), finite, form});
    }
  }
  expect_agreement("aten::add.Tensor",
                   {at::randn({2, 5, 3, 7}), at::randn({2, 3, 7, 5}).permute({0, 3, 1, 2}), 1});
}

TEST_F(CpuKernels, AnOperandIsOverwrittenOnlyIfNothingElseHoldsItsMemory) {
  const auto relu_reuses = [&](at::Tensor tensor) {
    const void* address = tensor.const_data_ptr();
    Stack stack;
    stack.emplace_back(std::move(tensor));
    return fast("aten::relu", std::move(stack))[0].toTensor().const_data_ptr() == address;
  };
  const at::Tensor kept = at::randn({4, 4});
  EXPECT_TRUE(relu_reuses(at::randn({4, 4})));
  EXPECT_FALSE(relu_reuses(kept));
  EXPECT_FALSE(relu_reuses(kept.t()));
  EXPECT_FALSE(relu_reuses(at::from_blob(kept.data_ptr(), {16})));
}

TEST(Optimizations, CanBeTurnedOffByNameAndAreOffOnOtherDevices) {
  const Optimizations some(at::kCPU, "matmul,pooling");
  EXPECT_EQ(cpu_kernel_for("aten::mm", some), nullptr);
  EXPECT_NE(cpu_kernel_for("aten::relu", some), nullptr);
  EXPECT_EQ(cpu_kernel_for("aten::relu", Optimizations(at::kCUDA, "")), nullptr);
  EXPECT_THROW(Optimizations(at::kCPU, "matmull"), UserError);
}

TEST_F(CpuKernels, UpcastProductsRoundOnlyOnce) {
  for (const c10::ScalarType type : {at::kBFloat16, at::kHalf}) {
    for (int round = 0; round < 12; ++round) {
      const int64_t rows = one_of({1, 7, 600}), depth = one_of({1, 30, 1030}),
                    columns = one_of({1, 21, 1100});
      // Small integers, so that the sums are exact in any order.
      const auto integers = [&](const Sizes& sizes) {
        return at::empty_strided(sizes, scattered(sizes).strides(), type).copy_(at::randint(-4, 5, sizes));
      };
      const at::Tensor a = integers({rows, depth}), b = integers({depth, columns});
      const at::Tensor bias = at::randint(-4, 5, {columns}, type);
      const at::Tensor exact = at::addmm(bias.to(at::kDouble), a.to(at::kDouble), b.to(at::kDouble));
      EXPECT_TRUE(multiply_upcast(a, b, bias).equal(exact.to(type)))
          << rows << "x" << depth << "x" << columns;
    }
  }
}

TEST_F(CpuKernels, AHalfPrecisionConvolutionIsUpcastAndRoundsOnlyOnce) {
  const at::Tensor input = at::randint(-4, 5, {2, 40, 6, 6}, at::kHalf),
                   weight = at::randint(-4, 5, {5, 40, 3, 3}, at::kHalf);
  if (!lacks_half_instructions(input, weight)) GTEST_SKIP() << "this CPU computes in fp16";
  const Sizes one = {1, 1}, none = {0, 0};
  const Stack forward = {input, weight, c10::IValue(), one, one, one, false, none, 1};
  const at::Tensor out = fast("aten::convolution", forward)[0].toTensor();
  EXPECT_TRUE(out.equal(reference("aten::convolution", forward)[0].toTensor().to(at::kHalf)));
  const Stack backward = {
      out.sign(), input, weight, Sizes{5}, one, one, one, false, none, 1, flags(true, true, true)};
  const Stack actual = fast("aten::convolution_backward", backward),
              exact = reference("aten::convolution_backward", backward);
  for (int result = 0; result < 3; ++result) {
    EXPECT_EQ(actual[result].toTensor().scalar_type(), at::kHalf);
    EXPECT_TRUE(actual[result].toTensor().equal(exact[result].toTensor().to(at::kHalf))) << result;
  }
}

}  // namespace
}  // namespace baton
