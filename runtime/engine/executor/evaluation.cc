#include "runtime/engine/executor/evaluation.h"

#include <ATen/ATen.h>

#include "runtime/engine/executor/cpu_kernels.h"
#include "runtime/engine/executor/dispatch.h"
#include "runtime/engine/executor/exchanges.h"
#include "runtime/engine/executor/gpu_calls.h"
#include "runtime/engine/kernels/head_loss.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using torch::jit::Stack;

bool is_class_loss(const Instruction& call) {
  return call.name == "aten::nll_loss_forward" || call.name == "aten::nll_loss2d_forward" ||
         (is_head_loss(call.name) && call.arguments.at(4).integer.fixed != kPicksAnyClass);
}

bool use_running_statistics(Stack& stack) {
  const at::Tensor mean = tensor_in(stack[3]);
  const at::Tensor variance = tensor_in(stack[4]);
  if (!mean.defined()) return false;
  const at::Tensor out =
      std::get<0>(at::native_batch_norm(stack[0].toTensor(), tensor_in(stack[1]), tensor_in(stack[2]), mean,
                                        variance, false, 0, stack[6].toDouble()));
  return give(stack, out, mean, variance, mean, variance);
}

/// Where the classes are split, a rank sees only the labels among its own.
void count_labels(const Stack& stack, bool is_split, Context& context) {
  const Peers& peers = context.step.peers;
  if (!is_split && !peers.reports()) return;
  const at::Tensor& scores = stack[0].toTensor();
  const at::Tensor& labels = stack[1].toTensor();
  const at::Tensor& class_weights = tensor_in(stack[2]);
  const at::Tensor counted = labels.ne(stack[4].toInt());
  const auto [best, guesses] = scores.max(scores.dim() > 1 ? 1 : 0);
  const at::Tensor correct = guesses.eq(labels).logical_and_(counted);
  if (is_split) correct.logical_and_(stack_over_parts(best, peers).argmax(0).eq(peers.tensor_rank));
  context.report(kCorrectLabels, correct.sum());
  context.report(kCountedLabels, counted.sum());
  context.report(
      kLabelWeight,
      (class_weights.defined() ? class_weights.take(labels.to(at::kLong) * counted) * counted : counted)
          .sum());
}

bool count_guesses(Stack& stack, const DispatchedOperator& head_loss, Context& context) {
  const at::Tensor labels = stack[3].toTensor();
  const at::Tensor counted = labels.ne(stack[4].toInt());
  if (!run_head(stack, context, /*keeps=*/false)) head_loss.call(stack);
  if (!context.step.peers.reports()) return true;
  context.report(kCorrectLabels, stack[3].toTensor().eq(labels).logical_and_(counted).sum());
  for (const char* metric : {kCountedLabels, kLabelWeight}) context.report(metric, counted.sum());
  return true;
}

}  // namespace

bool counts_labels(const Program& program) {
  std::int64_t count = 0;
  for (const Function& function : program.functions) {
    if (function.phase == Phase::forward || function.is_whole_region())
      count += std::ranges::count_if(function.instructions, is_class_loss);
  }
  return count == 1;
}

EvaluationHook evaluation_hook(const Instruction& call, Context& context) {
  if (call.name == "baton::batch_norm" || call.name == "baton::batch_norm_by") return use_running_statistics;
  if (!is_class_loss(call) || !counts_labels(context.program)) return nullptr;
  if (is_head_loss(call.name)) {
    // No backward pass follows, so the logits need not be kept.
    return [&context, head_loss = DispatchedOperator("baton::head_loss")](Stack& stack) {
      return count_guesses(stack, head_loss, context);
    };
  }
  return [&context, is_split = call.over == MeshAxis::tensor](Stack& stack) {
    count_labels(stack, is_split, context);
    return false;
  };
}

}  // namespace baton
