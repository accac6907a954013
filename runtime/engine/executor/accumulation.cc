#include "runtime/engine/executor/accumulation.h"

#include <vector>

#include "runtime/engine/executor/arguments.h"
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

/// Null if `call` cannot accumulate its result `value`, or the transpose of that.
Accumulations::Kernel kernel_for(const Instruction& call, int value, bool transposed, int weight,
                                 Context& context) {
  if (call.name == "aten::mm") {
    return [=, &context](Stack& stack) {
      const at::Tensor& a = stack[0].toTensor();
      const at::Tensor& b = stack[1].toTensor();
      context.gradients.add_product(weight, transposed ? b.t() : a, transposed ? a.t() : b);
      stack.clear();
    };
  }
  if (transposed) return nullptr;
  if (call.name == "baton::expert_outer") {
    return [=, &context](Stack& stack) {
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
    };
  }
  const auto afterwards = [&](std::size_t result) {
    return [=, &context, dispatched = DispatchedOperator(call.name)](Stack& stack) {
      dispatched.call(stack);
      context.gradients.add(weight,
                            std::move(stack[result]).toTensor().reshape_as(context.gradients.sum_of(weight)));
    };
  };
  if (call.name == "aten::convolution_backward" && call.results.at(1) == value) {
    return [=, &context, otherwise = afterwards(1)](Stack& stack) {
      if (!cpu::accumulating_convolution_backward(stack, context, weight)) otherwise(stack);
    };
  }
  if (call.name == "baton::head_loss_backward" && call.results.at(0) == value) {
    return [=, &context](Stack& stack) {
      const Head head{stack[2].toTensor(), stack[3].toTensor(), tensor_in(stack[4]),
                      stack[5].toTensor(), stack[6].toInt(),    context.levers.on(Lever::matmul)};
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
    };
  }
  if (call.name == "aten::embedding_dense_backward") {
    return [=, &context, otherwise = afterwards(0)](Stack& stack) {
      const bool scaled_by_frequency = stack[4].toBool();
      // A GPU adds the rows in any order, and the tensor ranks' copies of a weight must keep the same bits.
      const at::Tensor& sum = context.gradients.sum_of(weight);
      const bool can_add = context.program.is_for_gpu()
                               ? sum.scalar_type() == at::kFloat && context.step.peers.tensor.size() <= 1
                               : is_plain_float(sum);
      if (scaled_by_frequency || !can_add) return otherwise(stack);
      context.gradients.add_rows(weight, stack[1].toTensor(), stack[0].toTensor().to(at::kFloat),
                                 stack[3].toInt());
      stack.clear();
    };
  }
  return nullptr;
}

}  // namespace

Accumulations::Accumulations(const Function& function, Context& context) {
  if (!context.levers.on(Lever::accumulation)) return;
  const std::vector<Instruction>& instructions = function.instructions;
  std::vector<int> uses(function.values.size());
  std::map<int, std::size_t> calls;
  for (const Binding& result : function.results) ++uses[result.value];
  for (std::size_t index = 0; index < instructions.size(); ++index) {
    for (const int value : values_in(instructions[index].arguments)) ++uses[value];
    if (instructions[index].opcode != Instruction::Opcode::call) continue;
    for (const int value : instructions[index].results) calls[value] = index;
  }
  for (std::size_t index = 0; index < instructions.size(); ++index) {
    if (instructions[index].opcode != Instruction::Opcode::accumulate) continue;
    const int weight = context.weight_named(instructions[index].name);
    int value = instructions[index].arguments.at(0).value;
    const TensorType& type = context.program.weights[weight].type;
    if (function.values[value].shape != type.shape) continue;
    std::vector<std::size_t> chain = {index};
    bool transposed = false;
    while (uses[value] == 1 && calls.contains(value)) {
      const std::size_t source = calls[value];
      const Instruction& call = instructions[source];
      if (call.name == "aten::t") {
        transposed = !transposed;
      } else if (call.name != "aten::reshape" || transposed) {
        Kernel kernel = kernel_for(call, value, transposed, weight, context);
        if (kernel && kernels.emplace(source, std::move(kernel)).second)
          absorbed.insert(chain.begin(), chain.end());
        break;
      }
      chain.push_back(source);
      value = call.arguments.at(0).value;
    }
  }
}

}  // namespace baton
