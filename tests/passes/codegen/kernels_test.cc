#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "compiler/emit/emit.h"
#include "compiler/ir/structure.h"
#include "compiler/tracer/fragment.h"
#include "passes/codegen/generate.h"
#include "runtime/executor/executor.h"
#include "runtime/executor/generated_kernels.h"

namespace baton {
namespace {

using at::Tensor;
/// Of two full tensors, a row of columns and one number for each row.
using Chain =
    std::function<Tensor(const Tensor& a, const Tensor& b, const Tensor& row, const Tensor& column)>;

#define BATON_CHAIN(expression) \
  {#expression,                 \
   [](const Tensor& a, const Tensor& b, const Tensor& row, const Tensor& column) { return expression; }}

const std::map<std::string, Chain>& chains() {
  static const std::map<std::string, Chain> all = {
      BATON_CHAIN((a + row).relu() + b),
      BATON_CHAIN(at::rsub(at::sub(a, b, 3), 2) / column),
      BATON_CHAIN(at::addcmul(a, b, row, 0.5).neg().abs()),
      BATON_CHAIN(a.sqrt() * b.rsqrt() * row.reciprocal()),
      BATON_CHAIN(a.pow(3) * b.pow(-2)),
      BATON_CHAIN(a.exp() * b.log()),
      BATON_CHAIN(a.erf() * b.tanh()),
      BATON_CHAIN(a.sigmoid() * at::silu(b)),
      BATON_CHAIN(at::gelu(a) + at::gelu(b, "tanh")),
      BATON_CHAIN(at::gelu_backward(a, b) * row),
      BATON_CHAIN(at::gelu_backward(a, b, "tanh") * row),
      BATON_CHAIN(at::silu_backward(a, b)),
      BATON_CHAIN(at::tanh_backward(at::sigmoid_backward(a, b), row)),
      BATON_CHAIN(at::threshold_backward(a, b, 0) * column),
      BATON_CHAIN(at::leaky_relu(a, 0.1) * at::leaky_relu_backward(a, b, 0.1, false)),
      BATON_CHAIN(at::hardtanh(a) * at::hardsigmoid(b) * at::hardswish(a)),
      BATON_CHAIN(at::where(a < b, a, row).masked_fill(b >= 1, -2)),
      BATON_CHAIN((a * 2).le(b)),
      BATON_CHAIN(a * (a.pow(2).mean(-1, true) + 1e-5).rsqrt() * row),
      BATON_CHAIN((a * b).sum(-1, true) + column),
      BATON_CHAIN(a - a.amax(-1, true)),
      BATON_CHAIN((a * 0.3 + row).softmax(-1)),
      BATON_CHAIN(at::_safe_softmax(a + column, -1)),
      BATON_CHAIN((a + row).log_softmax(-1)),
      BATON_CHAIN(at::_softmax_backward_data(a, b, -1, a.scalar_type()) * 0.3),
      BATON_CHAIN(at::_log_softmax_backward_data(a * 2, b, -1, a.scalar_type())),
  };
  return all;
}

Program program_of(const Chain& chain, std::int64_t columns, DType dtype = DType::f32) {
  mlir::MLIRContext context;
  ir::load_dialects(context);
  mlir::OpBuilder builder(&context);
  const mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(builder.getUnknownLoc());
  ir::set_integer_attribute(*module, ir::kBatchSize, 1000);
  mlir::func::FuncOp function = ir::add_function(*module, "chain");
  const std::vector<Size> full = {{.per_row = 1}, {.fixed = 3}, {.fixed = columns}};
  for (const std::vector<Size>& shape : {full, full, {full[2]}, {full[0], full[1], {.fixed = 1}}}) {
    function.front().addArgument(ir::ValueType::get(&context, TensorType{.dtype = dtype, .shape = shape}),
                                 builder.getUnknownLoc());
  }
  const auto fragment = tracing::Fragment::trace(
      &context, function.front().getArgumentTypes(),
      [&](const auto& x, const Extent&) { return std::vector{chain(x[0], x[1], x[2], x[3])}; });
  builder.setInsertionPointToStart(&function.front());
  function.front().getTerminator()->setOperands(
      fragment.value().insert(builder, builder.getUnknownLoc(), function.getArguments()));
  ir::update_signature(function);
  for (int slot = 0; slot < 4; ++slot) function.setArgAttr(slot, ir::kSlot, builder.getI64IntegerAttr(slot));
  function.setResultAttr(0, ir::kSlot, builder.getI64IntegerAttr(4));
  return emit_program(*module).program;
}

/// With gaps between its rows if `strided`, and with a few infinities and NaNs if `wild`.
Tensor operand(const TensorType& type, std::int64_t rows, bool strided, bool wild) {
  std::vector<std::int64_t> sizes = type.sizes(rows);
  sizes.back() += strided ? 3 : 0;
  const Tensor values = at::randn(sizes) * 2;
  for (const double special : {INFINITY, -INFINITY, NAN, 0.0F}) {
    if (wild) values.masked_fill_(at::rand(sizes) < 0.01, special);
  }
  return values.narrow(-1, strided ? 1 : 0, type.sizes(rows).back());
}

class GeneratedKernel : public testing::TestWithParam<InstructionSet> {};

TEST_P(GeneratedKernel, AgreesWithLibTorchOnOddSizesStridesInfinitiesAndNans) {
  at::manual_seed(0);
  std::mt19937 generator(0);
  for (const auto& [text, chain] : chains()) {
    for (const std::int64_t columns :
         {std::int64_t{9}, static_cast<std::int64_t>(16 + (generator() % 200))}) {
      SCOPED_TRACE(fmt::format("{} on {} columns", text, columns));
      Program program = program_of(chain, columns);
      generate_kernels(program, GetParam());
      const GeneratedKernels kernels(program.code);
      const Function& function = program.functions[0];
      ASSERT_FALSE(function.fusions.empty());
      if (!kernels.usable()) GTEST_SKIP() << "this CPU lacks the instructions";
      program.ranks = {{.actions = {{.microbatch = 0}}}};
      WeightStore weights;
      Executor executor(program, 0, weights, at::kCPU);
      for (int round = 0; round < 8; ++round) {
        const std::int64_t rows = 1 + (generator() % 40);
        std::vector<Tensor> x;
        x.reserve(function.arguments.size());
        for (const Binding argument : function.arguments)
          x.push_back(operand(function.values[argument.value], rows, round % 2 == 1, round >= 2));
        // In float32, LibTorch's own kernels differ with the strides.
        const auto wide = [&](int index) { return x[index].to(at::kDouble); };
        const Tensor expected = chain(wide(0), wide(1), wide(2), wide(3)).to(at::kFloat);
        executor.begin_step({.rows = rows});
        const Tensor actual = executor.call(0, {.count = rows}, std::move(x))[0].to(at::kFloat);
        EXPECT_TRUE(at::allclose(actual, expected, 1e-4, 1e-5, /*equal_nan=*/true))
            << "round " << round << ": "
            << actual.index({~at::isclose(actual, expected, 1e-4, 1e-5, true)})[0].item<float>() << " for "
            << expected.index({~at::isclose(actual, expected, 1e-4, 1e-5, true)})[0].item<float>();
      }
    }
  }
}

TEST_P(GeneratedKernel, RoundsEachResultToBf16AsLibTorchDoes) {
  const std::map<std::string, Chain> narrow_chains = {
      BATON_CHAIN(((a + row).relu() * b) - column),
      BATON_CHAIN((a.to(at::kFloat) / b).to(at::kBFloat16) * row),
      BATON_CHAIN((a * b).to(at::kFloat) + column),
  };
  at::manual_seed(0);
  for (const auto& [text, chain] : narrow_chains) {
    Program program = program_of(chain, 77, DType::bf16);
    generate_kernels(program, GetParam());
    const GeneratedKernels kernels(program.code);
    if (!kernels.usable()) GTEST_SKIP() << "this CPU lacks the instructions";
    const Function& function = program.functions[0];
    ASSERT_EQ(function.fusions.at(0).count, std::ssize(function.instructions)) << text;
    std::vector<Tensor> values(function.values.size());
    for (int index = 0; index < 4; ++index)
      values[index] = operand(function.values[index], 50, false, true).to(at::kBFloat16);
    const Tensor expected = chain(values[0], values[1], values[2], values[3]);
    ASSERT_TRUE(kernels.run(function, function.fusions[0], 50, {}, values)) << text;
    EXPECT_TRUE(at::allclose(values[function.results[0].value], expected, 0, 0, /*equal_nan=*/true)) << text;
  }
}

TEST_P(GeneratedKernel, RunsOnRowsAndDeclinesOperandsWithGapsBetweenTheirColumns) {
  Program program = program_of(chains().at("(a + row).relu() + b"), 20);
  generate_kernels(program, GetParam());
  const GeneratedKernels kernels(program.code);
  if (!kernels.usable()) GTEST_SKIP() << "this CPU lacks the instructions";
  const Function& function = program.functions[0];
  std::vector<Tensor> values = {at::ones({2, 3, 20}), at::ones({2, 3, 20}), at::ones({20})};
  values.resize(function.values.size());
  ASSERT_TRUE(kernels.run(function, function.fusions.at(0), 2, {}, values));
  EXPECT_TRUE(values[function.results[0].value].eq(3).all().item<bool>());
  values[0] = at::ones({2, 20, 3}).transpose(1, 2);
  EXPECT_FALSE(kernels.run(function, function.fusions[0], 2, {}, values));
}

INSTANTIATE_TEST_SUITE_P(All, GeneratedKernel, testing::Values(InstructionSet::avx2, InstructionSet::avx512));

}  // namespace
}  // namespace baton
