#include "tests/passes/codegen/chains.h"

#include <gtest/gtest.h>

#include "compiler/emit/emit.h"
#include "compiler/ir/structure.h"
#include "compiler/tracer/fragment.h"
#include "passes/codegen/generate.h"
#include "passes/fusion/fuse.h"
#include "runtime/engine/executor/executor.h"

namespace baton {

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
      BATON_CHAIN(at::_softmax_backward_data(a, b.softmax(-1), -1, a.scalar_type()) * 0.3),
      BATON_CHAIN(at::_log_softmax_backward_data(a * 2, b.log_softmax(-1), -1, a.scalar_type())),
  };
  return all;
}

Program program_of(const std::vector<TensorType>& arguments,
                   const std::function<mlir::Value(mlir::OpBuilder&, mlir::ValueRange)>& body,
                   Kernels kernels) {
  mlir::MLIRContext context;
  ir::load_dialects(context);
  mlir::OpBuilder builder(&context);
  const mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(builder.getUnknownLoc());
  ir::set_integer_attribute(*module, ir::kBatchSize, 1000);
  if (kernels.for_gpu) module.get()->setAttr(ir::kForGpu, builder.getUnitAttr());
  mlir::func::FuncOp function = ir::add_function(*module, "chain");
  for (const TensorType& type : arguments)
    function.front().addArgument(ir::ValueType::get(&context, type), builder.getUnknownLoc());
  builder.setInsertionPointToStart(&function.front());
  function.front().getTerminator()->setOperands(body(builder, function.getArguments()));
  ir::update_signature(function);
  const int result = static_cast<int>(arguments.size());
  for (int slot = 0; slot < result; ++slot)
    function.setArgAttr(slot, ir::kSlot, builder.getI64IntegerAttr(slot));
  function.setResultAttr(0, ir::kSlot, builder.getI64IntegerAttr(result));
  if (kernels.generated) fuse_chains(*module);
  Program program = emit_program(*module).program;
  program.ranks = {{.actions = {{.microbatch = 0}}}};
  if (!kernels.generated) return program;
  program.device = kernels.for_gpu ? "cuda" : "cpu";
  kernels.for_gpu ? generate_gpu_kernels(*module, program)
                  : generate_kernels(*module, program, kernels.instructions);
  return program;
}

Program program_of(const Chain& chain, std::int64_t columns, Kernels kernels, DType dtype) {
  const ir::Shape full = {{.per_sample = 1}, {.fixed = 3}, {.fixed = columns}};
  const auto body = [&](mlir::OpBuilder& builder, mlir::ValueRange arguments) {
    const auto fragment = tracing::Fragment::trace(
        builder.getContext(), arguments.getTypes(),
        [&](const auto& x, const Extent&) { return std::vector{chain(x[0], x[1], x[2], x[3])}; });
    return fragment.value().insert(builder, builder.getUnknownLoc(), arguments)[0];
  };
  return program_of({{dtype, full}, {dtype, full}, {dtype, {full[2]}}, {dtype, {full[0], full[1], kOne}}},
                    body, kernels);
}

Tensor operand(const TensorType& type, std::int64_t rows, bool strided, bool wild) {
  std::vector<std::int64_t> sizes = type.sizes(rows);
  sizes.back() += strided ? 3 : 0;
  const Tensor values = at::randn(sizes) * 2;
  // Some rows stay without them, however long they are.
  for (const double special : {INFINITY, -INFINITY, NAN, 0.0F}) {
    if (wild)
      values.masked_fill_(at::rand(sizes) < std::min(0.01, 0.2 / static_cast<double>(sizes.back())), special);
  }
  return values.narrow(-1, strided ? 1 : 0, type.sizes(rows).back());
}

void expect_as_libtorch(const Program& program, const Chain& chain, std::mt19937& generator) {
  const Function& function = program.functions[0];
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
    executor.begin_step({.samples = rows});
    const Tensor actual = executor.call(0, {.count = rows}, std::move(x))[0].to(at::kFloat);
    EXPECT_TRUE(at::allclose(actual, expected, 1e-4, 1e-5, /*equal_nan=*/true))
        << "round " << round << ": "
        << actual.index({~at::isclose(actual, expected, 1e-4, 1e-5, true)})[0].item<float>() << " for "
        << expected.index({~at::isclose(actual, expected, 1e-4, 1e-5, true)})[0].item<float>();
  }
}

}  // namespace baton
