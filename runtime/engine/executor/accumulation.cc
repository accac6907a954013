#include "runtime/engine/executor/accumulation.h"

#include <vector>

#include "runtime/engine/executor/cpu_kernels.h"
#include "runtime/engine/executor/cpu_products.h"
#include "runtime/engine/executor/dispatch.h"
#include "runtime/engine/executor/gpu_calls.h"
#include "runtime/engine/gpu/experts.h"
#include "runtime/engine/gpu/head.h"
#include "runtime/engine/kernels/head_loss.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton {
namespace {

using torch::jit::Stack;

void add_product(Stack& stack, int weight, Context& context) {
  context.gradients.add_product(weight, stack[0].toTensor(), stack[1].toTensor());
  stack.clear();
}

void add_expert_products(Stack& stack, int weight, Context& context) {
  const at::Tensor& left = stack[0].toTensor();
  const at::Tensor& right = stack[1].toTensor();
  const at::Tensor& loads = stack[2].toTensor();
  Gradients& gradients = context.gradients;
  if (!context.program.is_for_gpu()) {
    gradients.add_expert_products(weight, left, right, loads);
  } else if (suits_grouped_mm(left, right, loads)) {
    gradients.add(weight, grouped_expert_outer(left, right, loads).reshape_as(gradients.sum_of(weight)));
  } else {
    gradients.add_expert_products(weight, left, right, context.host.copy_of(loads));
  }
  stack.clear();
}

void add_head(Stack& stack, int weight, Context& context) {
  const Head head{stack[2].toTensor(), stack[3].toTensor(), tensor_in(stack[4]),
                  stack[5].toTensor(), stack[6].toInt(),    context.optimizations.on(Optimization::matmul)};
  const at::Tensor sum = context.gradients.open(weight).view(head.weight.sizes());
  if (const GpuKernel* kernel = head_kernel(context, false, head.weight)) {
    give(stack, at::Tensor(),
         add_head_gradients(context.gpu_kernels, *kernel, head, stack[0].toTensor(), stack[1].toTensor(),
                            sum));
    return;
  }
  const auto add = [&](std::int64_t first, const at::Tensor& rows) {
    sum.narrow(0, first, rows.size(0)).add_(rows);
  };
  give(stack, at::Tensor(), head_gradients(head, stack[0].toTensor(), stack[1].toTensor(), add));
}

bool add_embeddings(Stack& stack, int weight, Context& context) {
  const bool scaled_by_frequency = stack[4].toBool();
  // A GPU adds the rows in any order, and the tensor ranks' copies of a weight must keep the same bits.
  const at::Tensor& sum = context.gradients.sum_of(weight);
  const bool can_add = context.program.is_for_gpu()
                           ? sum.scalar_type() == at::kFloat && context.step.peers.tensor.size() <= 1
                           : is_plain_float(sum);
  if (scaled_by_frequency || !can_add) return false;
  context.gradients.add_rows(weight, stack[1].toTensor(), stack[0].toTensor().to(at::kFloat),
                             stack[3].toInt());
  stack.clear();
  return true;
}

bool add_filters(Stack& stack, int weight, Context& context) {
  return cpu::accumulating_convolution_backward(stack, context, weight);
}

template <auto Kernel>
bool always(Stack& stack, int weight, Context& context) {
  Kernel(stack, weight, context);
  return true;
}

struct Accumulating {
  /// False for operands that it does not take.
  bool (*kernel)(Stack&, int weight, Context&);
  std::size_t result = 0;
};

/// Null if `call` cannot add up its result `value`.
Accumulations::Kernel kernel_for(const Instruction& call, int value, int weight, Context& context) {
  static const std::map<std::string_view, Accumulating> kernels = {
      {"aten::convolution_backward", {add_filters, 1}},
      {"aten::embedding_dense_backward", {add_embeddings}},
      {"aten::mm", {always<add_product>}},
      {"baton::expert_outer", {always<add_expert_products>}},
      {"baton::head_loss_backward", {always<add_head>}},
  };
  const auto found = kernels.find(call.name);
  if (found == kernels.end() || call.results.at(found->second.result) != value) return nullptr;
  return [&context, weight, own = found->second, dispatched = DispatchedOperator(call.name)](Stack& stack) {
    if (own.kernel(stack, weight, context)) return;
    dispatched.call(stack);
    context.gradients.add(
        weight, std::move(stack[own.result]).toTensor().reshape_as(context.gradients.sum_of(weight)));
  };
}

}  // namespace

Accumulations::Accumulations(const Function& function, Context& context) {
  if (!context.optimizations.on(Optimization::accumulation)) return;
  std::map<int, std::size_t> makers;
  for (std::size_t index = 0; index < function.instructions.size(); ++index) {
    const Instruction& instruction = function.instructions[index];
    for (const int value : instruction.results) makers[value] = index;
    const int value = instruction.fused ? instruction.arguments.at(0).value : -1;
    if (value < 0 || !makers.contains(value)) continue;
    const int weight = context.weight_named(instruction.name);
    // The kernels write through pointers, and the flag comes from a file.
    if (product_of(function.values[value].shape) != product_of(context.program.weights[weight].type.shape))
      continue;
    Kernel kernel = kernel_for(function.instructions[makers[value]], value, weight, context);
    if (kernel && kernels.emplace(makers[value], std::move(kernel)).second) absorbed.insert(index);
  }
}

}  // namespace baton
