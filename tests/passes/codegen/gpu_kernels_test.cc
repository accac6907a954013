#include <gtest/gtest.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "passes/codegen/generate.h"
#include "runtime/engine/executor/executor.h"
#include "runtime/engine/gpu/decoding.h"
#include "runtime/engine/gpu/head.h"
#include "runtime/engine/kernels/quantized.h"
#include "runtime/engine/optim/optimizer.h"
#include "runtime/program/torch_types.h"
#include "tests/passes/codegen/chains.h"

namespace baton {
namespace {

constexpr Kernels kForGpu = {.for_gpu = true};

/// Those of its updates.
Program with_kernels(Program program) {
  mlir::MLIRContext context;
  const mlir::OwningOpRef<mlir::ModuleOp> empty = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  program.device = "cuda";
  generate_gpu_kernels(*empty, program);
  return program;
}

Tensor rotated(const Tensor& x) {
  const std::int64_t half = x.size(-1) / 2;
  return at::cat({-x.slice(-1, half), x.slice(-1, 0, half)}, -1);
}

Tensor spread(const Tensor& part, const Tensor& whole, std::int64_t start) {
  return at::slice_backward(part, whole.sizes(), -1, start, start + part.size(-1), 1);
}

class GpuKernelTwins : public testing::Test {
 protected:
  void SetUp() override {
    at::manual_seed(0);
    if (!GpuKernels(program_of(chains().begin()->second, 8, kForGpu), at::kCPU).usable())
      GTEST_SKIP() << "this CPU lacks AVX2";
  }

  std::mt19937 generator_{0};
};

TEST_F(GpuKernelTwins, AgreeWithLibTorchOnOddSizesStridesInfinitiesAndNans) {
  for (const auto& [text, chain] : chains()) {
    // Single numbers in one warp, and whole vectors in several.
    for (const std::int64_t columns : {77, 1048}) {
      SCOPED_TRACE(fmt::format("{} on {} columns", text, columns));
      const Program program = program_of(chain, columns, kForGpu);
      if (program.functions[0].instructions.size() > 1) ASSERT_FALSE(program.functions[0].fusions.empty());
      expect_as_libtorch(program, chain, generator_);
    }
  }
}

TEST_F(GpuKernelTwins, MoveColumnsAndRegroupRowsInOneKernel) {
  const std::map<std::string, Chain> moving = {
      BATON_CHAIN((a * row) + (rotated(a * column) * b)),
      BATON_CHAIN(spread((a * b).slice(-1, 0, 8).neg(), a, 4) + spread((a * b).slice(-1, -6), a, 0)),
      BATON_CHAIN(at::cat({a * 2, (b + row).slice(-1, 2, 6), a.exp()}, 2)),
      BATON_CHAIN(((a + b).flatten(0, 1) * row).softmax(-1)),
  };
  for (const auto& [text, chain] : moving) {
    for (const std::int64_t columns : {14, 48}) {
      SCOPED_TRACE(fmt::format("{} on {} columns", text, columns));
      const Program program = program_of(chain, columns, kForGpu);
      ASSERT_EQ(program.functions[0].fusions.size(), 1);
      EXPECT_GE(program.functions[0].fusions[0].count + 2, std::ssize(program.functions[0].instructions));
      expect_as_libtorch(program, chain, generator_);
    }
  }
}

TEST_F(GpuKernelTwins, LeaveOutWhatOneKernelCannotDo) {
  const std::map<std::string, Chain> awkward = {
      BATON_CHAIN(rotated(a * b).softmax(-1) * row),
      BATON_CHAIN((a * b).slice(-1, 0, 1) * (a + 1)),
      BATON_CHAIN((a * b).slice(-1, 0, 10, 2).exp() * 2),
      BATON_CHAIN(((a * b).flatten(0, 1) + 1).view({-1, 1, 3, a.size(2)}) * (b[0] * 2)),
      BATON_CHAIN((a * 2).transpose(1, 2).matmul(b * 3).tanh() + (a * 2).sum(1, true)),
  };
  for (const auto& [text, chain] : awkward) {
    SCOPED_TRACE(text);
    expect_as_libtorch(program_of(chain, 16, kForGpu), chain, generator_);
  }
}

TEST_F(GpuKernelTwins, RoundEachResultAsLibTorchDoes) {
  const std::map<std::string, Chain> narrow_chains = {
      BATON_CHAIN(((a + row).relu() * b) - column),
      BATON_CHAIN((a.to(at::kFloat) / b).to(a.scalar_type()) * row),
      BATON_CHAIN((a * row) + (rotated(a) * b)),
  };
  for (const auto& [text, chain] : narrow_chains) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const Program program = program_of(chain, 48, kForGpu, dtype);
      ASSERT_EQ(program.functions[0].fusions.size(), 1) << text;
      std::vector<Tensor> x;
      for (const Binding argument : program.functions[0].arguments)
        x.push_back(
            operand(program.functions[0].values[argument.value], 50, false, true).to(to_torch(dtype)));
      x[1] = x[1].transpose(0, 2).contiguous().transpose(0, 2);
      WeightStore weights;
      Executor executor(program, 0, weights, at::kCPU);
      executor.begin_step({.samples = 50});
      EXPECT_TRUE(
          at::allclose(executor.call(0, {.count = 50}, x)[0], chain(x[0], x[1], x[2], x[3]), 0, 0, true))
          << text;
    }
  }
}

TEST_F(GpuKernelTwins, DrawWhatTheCpuDraws) {
  const Size length = Size::of({.kind = Factor::Kind::length, .base = {.fixed = 30}});
  const Size three{.fixed = 3};
  const std::vector<std::pair<std::vector<Size>, SampleAxis>> shapes = {
      {{kSampleCount, three, {.fixed = 16}}, {}},
      {{kSampleCount, three, length, length}, {}},
      {{length, kSampleCount, {.fixed = 5}}, {.axis = 1}},
      {{three * kSampleCount * length, {.fixed = 8}}, {.outer = three, .inner = length}},
      {{kSampleCount, kOne, kOne}, {}},
      {{three, length}, {}},
  };
  for (const auto& [shape, rows] : shapes) {
    const auto draw = [&](mlir::OpBuilder& builder, mlir::ValueRange) -> mlir::Value {
      return builder.create<ir::RandomOp>(
          builder.getUnknownLoc(), ir::ValueType::get(builder.getContext(), TensorType{DType::f32, shape}),
          builder.getStringAttr(shape.back() == kOne ? "bernoulli" : "dropout"), builder.getI64IntegerAttr(3),
          builder.getF64FloatAttr(0.4), ir::to_attribute(builder.getContext(), rows), mlir::Value());
    };
    const Program plain = program_of({}, draw, {.generated = false});
    const Program generated = program_of({}, draw, kForGpu);
    ASSERT_EQ(generated.functions[0].fusions.size(), 1);
    for (const Microbatch& microbatch :
         {Microbatch{.first = 5, .count = 20, .variables = {7}},
          Microbatch{.count = 3, .numbers = at::tensor({2L, 9L, 30L}), .variables = {11}}}) {
      const auto drawn_by = [&](const Program& program) {
        WeightStore weights;
        Executor executor(program, 0, weights, at::kCPU);
        executor.begin_step({.number = 12, .seed = 99, .samples = 40});
        return executor.call(0, microbatch, {})[0];
      };
      EXPECT_TRUE(drawn_by(generated).equal(drawn_by(plain))) << to_string(plain.functions[0].values[0]);
    }
  }
}

TEST_F(GpuKernelTwins, GiveTheLossAndGradientsOfAHead) {
  constexpr std::int64_t kClasses = 1237;
  const auto loss = [](mlir::OpBuilder& builder, mlir::ValueRange x) {
    const mlir::Type each = ir::ValueType::get(builder.getContext(), TensorType::fixed(DType::f32, {5}));
    return ir::CallArguments({x[0], x[1], nullptr, x[2]}, {ir::integer(7)})
        .build(builder, builder.getUnknownLoc(), ir::LinearCrossEntropyOp::kCallee,
               {each, x[0].getType(), each, x[2].getType()})
        .getResult(0);
  };
  const Program program =
      program_of({TensorType::fixed(DType::f32, {5, 12}), TensorType::fixed(DType::f32, {kClasses, 12}),
                  TensorType::fixed(DType::i64, {5})},
                 loss, kForGpu);
  const GpuKernels kernels(program, at::kCPU);
  const Tensor target = at::tensor({0L, 7L, kClasses - 1, 5L, 600L});
  const Head head{at::randn({5, 12}) * 9, at::randn({kClasses, 12}), at::randn({kClasses}), target, 7};
  head.bias[3] = -INFINITY;
  const std::vector learned = {head.hidden.clone().requires_grad_(), head.weight.clone().requires_grad_(),
                               head.bias.clone().requires_grad_()};
  const Tensor scores = at::linear(learned[0], learned[1], learned[2]);
  const Tensor expected = at::cross_entropy_loss(scores, target, {}, at::Reduction::None, 7);
  const Tensor grad = at::rand({5});
  expected.backward(grad);

  const auto [losses, slope, logsumexp, guesses] =
      head_loss_by(kernels, *kernels.named("head_forward_f32"), head);
  const Tensor sum = at::ones_like(head.weight);
  const Tensor of_bias =
      add_head_gradients(kernels, *kernels.named("head_backward_f32"), head, grad, logsumexp, sum);
  EXPECT_TRUE(at::allclose(losses, expected, 1e-5, 1e-5));
  EXPECT_TRUE(guesses.equal(scores.argmax(1)));
  EXPECT_TRUE(at::allclose(slope * grad.unsqueeze(1), learned[0].grad(), 1e-4, 1e-4));
  EXPECT_TRUE(at::allclose(sum - 1, learned[1].grad(), 1e-4, 1e-3));
  EXPECT_TRUE(at::allclose(of_bias, learned[2].grad(), 1e-4, 1e-4));
}

TEST_F(GpuKernelTwins, UpdateAMasterAndItsNarrowCopy) {
  const Program program =
      with_kernels({.weights = {{.type = TensorType::fixed(DType::bf16, {301}), .master = DType::f32}}});
  const GpuKernels kernels(program, at::kCPU);
  for (const OptimizerOptions& options : {OptimizerOptions(),
                                          {.momentum = 0.9},
                                          {.kind = OptimizerKind::adam},
                                          {.kind = OptimizerKind::adamw}}) {
    const Tensor expected = at::randn({301});
    const Tensor master = expected.clone();
    const Tensor narrow = at::zeros({301}, at::kBFloat16);
    const Tensor gradient = at::empty({301});
    Optimizer plain(options, {expected}, {gradient}, {{0.1, 0.2}});
    Optimizer generated(options, {master}, {gradient}, {{0.1, 0.2}}, {narrow});
    for (int step = 1; step <= 3; ++step) {
      const Tensor drawn = gradient.normal_().clone();
      plain.step(step, 0.5, at::full({1}, 0.3));
      generated.step_on_gpu(step, 0.5, at::full({1}, NAN), step == 1 ? nullptr : &kernels);
      gradient.copy_(drawn);
      generated.step_on_gpu(step, 0.5, at::full({1}, 0.3), &kernels);
    }
    EXPECT_TRUE(at::allclose(master, expected, 1e-5, 1e-6));
    EXPECT_TRUE(narrow.equal(master.to(at::kBFloat16)));
  }
}

TEST_F(GpuKernelTwins, DecodeEveryFormatAsTheCpuDoes) {
  using enum QuantizedFormat;
  Program program;
  for (const QuantizedFormat format : {nf4, fp4, mxfp4, fp8, int8}) {
    for (const auto [group, decoded] :
         {std::pair(1, DType::f32), {2, DType::f16}, {32, DType::bf16}, {128, DType::f32}})
      program.weights.push_back(
          {.role = WeightRole::frozen, .quantization = {format, group, false, decoded}});
  }
  program = with_kernels(program);
  const GpuKernels kernels(program, at::kCPU);
  for (const Weight& weight : program.weights) {
    const Quantization& quantization = weight.quantization;
    const Tensor scales = quantization.format == mxfp4 ? at::randint(105, 128, {2, 301, 3, 1}, at::kByte)
                                                       : at::rand({2, 301, 3, 1}).pow(8).view(at::kByte);
    const Tensor packed =
        at::cat({at::randint(256, {2, 301, 3, quantization.code_bytes()}, at::kByte), scales}, -1);
    for (const c10::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
      const Tensor expected = dequantize(packed, quantization, dtype);
      EXPECT_TRUE(
          decode_by(kernels, packed, quantization, dtype).allclose(expected, 0, 0, /*equal_nan=*/true))
          << name_of(quantization.format) << " in groups of " << quantization.group << " to " << dtype;
    }
  }
}

}  // namespace
}  // namespace baton
