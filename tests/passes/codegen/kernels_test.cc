#include <gtest/gtest.h>

#include <random>

#include "runtime/engine/executor/generated_kernels.h"
#include "tests/passes/codegen/chains.h"

namespace baton {
namespace {

class GeneratedKernel : public testing::TestWithParam<InstructionSet> {};

TEST_P(GeneratedKernel, AgreesWithLibTorchOnOddSizesStridesInfinitiesAndNans) {
  at::manual_seed(0);
  std::mt19937 generator(0);
  for (const auto& [text, chain] : chains()) {
    for (const std::int64_t columns :
         {std::int64_t{9}, static_cast<std::int64_t>(16 + (generator() % 200))}) {
      SCOPED_TRACE(fmt::format("{} on {} columns", text, columns));
      const Program program = program_of(chain, columns, {.instructions = GetParam()});
      const GeneratedKernels kernels(program.code);
      const Function& function = program.functions[0];
      ASSERT_FALSE(function.fusions.empty());
      if (!kernels.usable()) GTEST_SKIP() << "this CPU lacks the instructions";
      expect_as_libtorch(program, chain, generator);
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
    const Program program = program_of(chain, 77, {.instructions = GetParam()}, DType::bf16);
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
  const Program program = program_of(chains().at("(a + row).relu() + b"), 20, {.instructions = GetParam()});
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
