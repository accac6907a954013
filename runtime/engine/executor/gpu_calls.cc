#include "runtime/engine/executor/gpu_calls.h"

#include <span>

#include "runtime/engine/executor/cpu_kernels.h"
#include "runtime/engine/gpu/decoding.h"
#include "runtime/engine/gpu/experts.h"
#include "runtime/engine/gpu/flash.h"
#include "runtime/engine/gpu/head.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/program/gpu.h"
#include "runtime/program/random_numbers.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using torch::jit::Stack;

/// The arguments of flash attention, which its backward has after three of its own.
enum FlashArgument : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kVisible,
  kQueryGroups,
  kKeyGroups,
  kQueryPlaces,
  kKeyPlaces,
  kQueries,
  kKeys,
  kBehind,
  kAhead,
  kScale,
  kLayout,
  kDropout,
  kDraw,
  kIsSplit,
  kFlashArguments,
};

/// With the masks, the groups and the places on the host.
Attention as_the_host_sees(Attention attention, const Instruction& call, const Function& function,
                           const Microbatch& samples, Context& context) {
  const std::span given = std::span(call.arguments).last(kFlashArguments);
  std::vector<at::Tensor*> masks;
  std::vector<int> values;
  for (const auto& [mask, position] : {std::pair(&attention.visible, kVisible),
                                       {&attention.query_groups, kQueryGroups},
                                       {&attention.key_groups, kKeyGroups},
                                       {&attention.query_places, kQueryPlaces},
                                       {&attention.key_places, kKeyPlaces}}) {
    if (!mask->defined()) continue;
    masks.push_back(mask);
    values.push_back(given[position].value);
  }
  const std::vector<at::Tensor> computed = context.host.compute(function, values, samples);
  for (std::size_t index = 0; index < masks.size(); ++index)
    *masks[index] = computed[index].defined() ? computed[index] : download(*masks[index]);
  return attention;
}

bool run_flash(Stack& stack, const Microbatch& samples, const Instruction& call, const Function& function,
               Context& context) {
  const Stack all = std::exchange(stack, {});
  const std::span given = std::span(all).last(kFlashArguments);
  const Attention attention{.query = given[kQuery].toTensor(),
                            .key = given[kKey].toTensor(),
                            .value = given[kValue].toTensor(),
                            .visible = tensor_in(given[kVisible]),
                            .query_groups = tensor_in(given[kQueryGroups]),
                            .key_groups = tensor_in(given[kKeyGroups]),
                            .query_places = tensor_in(given[kQueryPlaces]),
                            .key_places = tensor_in(given[kKeyPlaces]),
                            .queries = given[kQueries].toInt(),
                            .keys = given[kKeys].toInt(),
                            .behind = given[kBehind].toInt(),
                            .ahead = given[kAhead].toInt(),
                            .scale = given[kScale].toDouble()};
  const Step& step = context.step;
  std::uint64_t seed = random_state(step.seed, step.number);
  for (const std::int64_t word :
       {given[kDraw].toInt(),
        samples.numbers.defined() ? *samples.numbers.const_data_ptr<std::int64_t>() : samples.first,
        std::int64_t{given[kIsSplit].toBool() ? step.peers.tensor_rank : 0}})
    seed = absorb<std::uint64_t>(seed, word);
  if (const int part = (samples.chunk * context.program.context_parallel) + samples.context_rank; part > 0)
    seed = absorb<std::uint64_t>(seed, part);
  const std::int64_t number = given[kLayout].toInt();
  const auto [layout, is_new] = samples.flash_layouts.try_emplace(number);
  if (attention.query.numel() == 0 || attention.key.numel() == 0) {
    layout->second.clear();
  } else if (number < 0) {
    layout->second = dense_flash_layout(attention);
  } else if (is_new) {
    layout->second = flash_layout(as_the_host_sees(attention, call, function, samples, context));
  }
  const std::span declared = std::span(call.arguments).last(kFlashArguments);
  const bool has_one_length = declared[kQueries].integer.is_fixed() && declared[kKeys].integer.is_fixed();
  const Flash flash{attention, layout->second, step.training ? given[kDropout].toDouble() : 0, seed,
                    has_one_length && context.optimizations.on(Optimization::cudnn)};
  if (all.size() == kFlashArguments) {
    std::ranges::move(flash_attention(flash), std::back_inserter(stack));
  } else {
    std::ranges::move(
        flash_attention_backward(flash, all[0].toTensor(), all[1].toTensor(), all[2].toTensor()),
        std::back_inserter(stack));
  }
  return true;
}

/// Otherwise it leaves the loads on the host, for the operator's loop over the experts.
bool run_grouped(Stack& stack, bool is_outer, Context& context) {
  const at::Tensor& left = stack[0].toTensor();
  const at::Tensor& right = stack[1].toTensor();
  const at::Tensor& loads = stack[2].toTensor();
  if (suits_grouped_mm(left, right, loads))
    return give(stack, (is_outer ? grouped_expert_outer : grouped_expert_mm)(left, right, loads));
  stack[2] = context.host.copy_of(loads);
  return false;
}

bool run_quantized(Stack& stack, Context& context) {
  if (stack[3].isTensor()) stack[3] = context.host.copy_of(stack[3].toTensor());
  const Decode decode = generated_decoding(context);
  return decode && give(stack, quantized_mm_by(decode, stack));
}

}  // namespace

GpuCall gpu_call_for(const Instruction& call, const Function& function, Context& context) {
  const auto head = [&](bool keeps) {
    return [&context, keeps](Stack& stack, const Microbatch&) { return run_head(stack, context, keeps); };
  };
  const auto grouped = [&](bool is_outer) {
    return [&context, is_outer](Stack& stack, const Microbatch&) {
      return run_grouped(stack, is_outer, context);
    };
  };
  const auto flash = [&](Stack& stack, const Microbatch& samples) {
    return run_flash(stack, samples, call, function, context);
  };
  const auto repeat = [&](Stack& stack, const Microbatch& samples) {
    const std::int64_t routed = function.values[call.results[0]].shape[0].at(samples.extent());
    return give(stack, expert_rows(stack[0].toTensor(), stack[1].toTensor(), routed));
  };
  const auto sum = [](Stack& stack, const Microbatch&) {
    return give(stack, expert_sums(stack[0].toTensor(), stack[1].toTensor()));
  };
  const auto quantized = [&](Stack& stack, const Microbatch&) { return run_quantized(stack, context); };
  std::map<std::string_view, GpuCall> calls = {
      {"baton::expert_mm", grouped(false)}, {"baton::expert_outer", grouped(true)},
      {"baton::expert_rows", repeat},       {"baton::expert_sums", sum},
      {"baton::quantized_mm", quantized},   {kFlashAttention, flash},
      {kFlashAttentionBackward, flash},     {"baton::head_loss", head(false)},
      {kKeepingHeadLoss, head(true)}};
  return calls[call.name];
}

bool run_head(Stack& stack, const Context& context, bool keeps) {
  const Head head{stack[0].toTensor(), stack[1].toTensor(), tensor_in(stack[2]), stack[3].toTensor(),
                  stack[4].toInt()};
  const GpuKernel* kernel = head_kernel(context, true, head.weight);
  if (kernel == nullptr) return false;
  const auto [losses, slope, logsumexp, guesses] = head_loss_by(context.gpu_kernels, *kernel, head, keeps);
  return give(stack, losses, slope, logsumexp, guesses);
}

const GpuKernel* head_kernel(const Context& context, bool forward, const at::Tensor& weight) {
  if (!context.uses_gpu_kernels() || weight.size(0) > kMostHeadClasses) return nullptr;
  return context.gpu_kernels.named(head_kernel_name(forward, from_torch(weight.scalar_type()).value()));
}

Decode generated_decoding(const Context& context) {
  if (!context.uses_gpu_kernels()) return nullptr;
  return std::bind_front(decode_by, std::cref(context.gpu_kernels));
}

bool needs_host(const Instruction& flash) {
  if (flash.arguments.size() < kFlashArguments) return true;
  const std::span given = std::span(flash.arguments).last(kFlashArguments);
  return given[kLayout].integer.fixed >= 0 || given[kDropout].real > 0;
}

}  // namespace baton
