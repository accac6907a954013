#include "runtime/app/launch/kernel_trials.h"

#include <ATen/ATen.h>

#include <chrono>
#include <set>

#include "runtime/engine/gpu/decoding.h"
#include "runtime/engine/gpu/head.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/kernels/quantized.h"
#include "runtime/engine/optim/optimizer.h"
#include "runtime/program/gpu.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
/// Computes its results with the generated kernel, or with LibTorch.
using Contest = std::function<Tensors(bool generated)>;

Function function_of(const Function& whole, const Fusion& fusion) {
  const auto members = std::span(whole.instructions).subspan(fusion.first, fusion.count);
  Function function{
      .name = whole.name, .values = whole.values, .instructions = {members.begin(), members.end()}};
  for (const FusionOperand input : fusion.inputs) function.arguments.push_back({.value = input.value});
  for (const FusionOperand output : fusion.outputs) function.results.push_back({.value = output.value});
  function.fusions.emplace_back(fusion).first = 0;
  return function;
}

/// Eighths, which every floating type holds exactly, so that no comparison hangs on a rounding.
Tensor random_tensor(at::IntArrayRef sizes, DType dtype, c10::Device device, bool is_signed = true) {
  const at::TensorOptions options = at::TensorOptions(device).dtype(at::kFloat);
  if (!is_floating(dtype))
    return at::randint(dtype == DType::boolean ? 2 : 4, sizes, options).to(to_torch(dtype));
  return at::randint(is_signed ? -16 : 2, 16, sizes, options).div_(8).to(to_torch(dtype));
}

/// The same values, with the first two axes the other way round in memory.
Tensor with_other_strides(const Tensor& tensor) {
  return tensor.dim() < 3 ? tensor : tensor.transpose(0, 1).contiguous().transpose(0, 1);
}

/// Each a little below its most, so that the last block of threads is not full.
std::vector<std::int64_t> uneven_variables(const Function& function, std::int64_t samples) {
  constexpr std::int64_t kShortfall = 3;
  std::map<int, Factor> factors;
  for (const TensorType& type : function.values) {
    for (const Factor& factor : product_of(type.shape).variables()) factors.emplace(factor.number, factor);
  }
  std::vector<std::int64_t> variables;
  for (const auto& [number, factor] : factors) {
    variables.resize(number, 1);
    const std::int64_t most = factor.at({samples, variables});
    variables.push_back(most > 8 * kShortfall ? std::max(factor.least, most - kShortfall) : most);
  }
  return variables;
}

bool agrees(const Contest& contest, bool has_half_precision) {
  const double tolerance = has_half_precision ? 0.05 : 1e-3;
  return std::ranges::equal(contest(true), contest(false), [&](const Tensor& found, const Tensor& given) {
    const Tensor counts = given.isfinite();
    const Tensor wanted = at::where(counts, given.to(at::kFloat), 0);
    const Tensor room = (wanted.abs() + wanted.abs().mean(at::kDouble)).mul_(tolerance);
    return ((found.to(at::kFloat).reshape_as(wanted) - wanted).abs_().le(room) | ~counts).all().item<bool>();
  });
}

/// The best of a few rounds, since other ranks may share the GPU.
double seconds_of(const Contest& contest, bool generated, c10::Device device) {
  constexpr int kRounds = 3;
  constexpr int kCalls = 4;
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    await_device(device);
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) contest(generated);
    await_device(device);
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best / kCalls;
}

KernelVerdict verdict_on(const Contest& contest, bool has_half_precision, c10::Device device) {
  constexpr double kNoiseShare = 0.05;
  constexpr double kNoiseSeconds = 1e-5;
  if (!agrees(contest, has_half_precision)) return KernelVerdict::disagrees;
  const bool is_slower =
      !device.is_cpu() && seconds_of(contest, true, device) >
                              ((1 + kNoiseShare) * seconds_of(contest, false, device)) + kNoiseSeconds;
  return is_slower ? KernelVerdict::is_slower : KernelVerdict::passes;
}

}  // namespace

KernelTrials::KernelTrials(const Program& program, c10::Device device)
    : device_(device),
      program_{.device = program.device,
               .batch_size = program.samples_of(0, program.batch_size).count,
               .slots = {Slot()},
               .ranks = {RankProgram()},
               .code = program.code,
               .gpu_code = program.gpu_code} {
  std::set<std::int64_t> seen;
  for (const Function& function : program.functions) {
    for (const Fusion& fusion : function.fusions) {
      if (seen.insert(fusion.entry).second) program_.functions.push_back(function_of(function, fusion));
    }
  }
  for (const Weight& weight : program.weights) {
    if (weight.quantization) quantizations_.push_back(weight.quantization);
  }
  executor_ = std::make_unique<Executor>(program_, 0, no_weights_, device);
}

KernelVerdict KernelTrials::run(int kernel) {
  executor_->begin_step({});
  if (executor_->gpu_kernels() == nullptr) return KernelVerdict::is_unchecked;
  for (int function = 0; function < std::ssize(program_.functions); ++function) {
    if (program_.functions[function].fusions[0].entry == kernel) return run_fusion(function);
  }
  const GpuKernel& own = program_.gpu_code.kernels[kernel];
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    for (const bool forward : {true, false}) {
      if (own.name == head_kernel_name(forward, dtype)) return run_head(own, forward, dtype);
    }
    for (int moments = 0; moments <= 2; ++moments) {
      if (own.name == update_kernel_name(moments, dtype, own.lanes)) return run_update(own, moments, dtype);
    }
    for (const Quantization& quantization : quantizations_) {
      if (own.name == decoding_kernel_name(quantization, dtype)) return run_decoding(quantization, dtype);
    }
  }
  // Nothing launches it.
  return KernelVerdict::passes;
}

KernelVerdict KernelTrials::run_fusion(int function) {
  const Function& fused = program_.functions[function];
  Microbatch samples{.count = program_.batch_size};
  Tensors inputs;
  const auto take_samples = [&](bool is_signed) {
    inputs.clear();
    for (const Binding argument : fused.arguments) {
      const TensorType& type = fused.values[argument.value];
      inputs.push_back(random_tensor(type.sizes(samples.extent()), type.dtype, device_, is_signed));
    }
  };
  const Contest contest = [&](bool generated) {
    executor_->begin_step({.samples = samples.count, .use_generated_kernels = generated});
    return executor_->call(function, samples, inputs);
  };
  const bool has_half_precision = std::ranges::any_of(fused.instructions, [&](const Instruction& member) {
    return is_half(fused.values[member.results[0]].dtype);
  });
  samples.variables = uneven_variables(fused, samples.count);
  take_samples(/*is_signed=*/true);
  std::ranges::transform(inputs, inputs.begin(), with_other_strides);
  if (!agrees(contest, has_half_precision)) return KernelVerdict::disagrees;
  // Roots and logarithms are then finite too.
  samples.variables.clear();
  take_samples(/*is_signed=*/false);
  return verdict_on(contest, has_half_precision, device_);
}

KernelVerdict KernelTrials::run_head(const GpuKernel& kernel, bool forward, DType dtype) {
  const std::int64_t tokens = device_.is_cpu() ? 37 : 2051;
  const std::int64_t classes = device_.is_cpu() ? 2203 : 32003;
  constexpr std::int64_t kWidth = 16;
  // The logits are then exact in half precision too.
  const Tensor hidden = random_tensor({tokens, kWidth}, dtype, device_).trunc_();
  const Tensor weight = random_tensor({classes, kWidth}, dtype, device_).mul_(2).round_().div_(8);
  const Tensor target = at::randint(classes, {tokens}, hidden.options().dtype(at::kLong));
  target[1] = -1;
  const Head head{hidden, weight, {}, target, -1};
  const Tensor logsumexp = std::get<2>(head_loss_in_blocks(head));
  const Tensor grad = random_tensor({tokens}, DType::f32, device_);
  const GpuKernels& kernels = *executor_->gpu_kernels();
  const Contest of_loss = [&](bool generated) {
    const std::array results = generated ? head_loss_by(kernels, kernel, head) : head_loss_in_blocks(head);
    // Where logits tie, either guess is right.
    return Tensors{results[0], results[1], results[2], (weight.index_select(0, results[3]) * hidden).sum(1)};
  };
  const Contest of_gradient = [&](bool generated) {
    const Tensor sum = at::zeros_like(weight, at::kFloat);
    const auto put = [&](std::int64_t first, const Tensor& part) {
      sum.narrow(0, first, part.size(0)).copy_(part);
    };
    generated ? add_head_gradients(kernels, kernel, head, grad, logsumexp, sum)
              : head_gradients(head, grad, logsumexp, put);
    return Tensors{sum};
  };
  return verdict_on(forward ? of_loss : of_gradient, is_half(dtype), device_);
}

KernelVerdict KernelTrials::run_update(const GpuKernel& kernel, int moments, DType computed) {
  const std::int64_t elements =
      (device_.is_cpu() ? 1 << 12 : 1 << 25) + kUpdateLanes + (kernel.lanes == 1 ? 1 : 0);
  const OptimizerOptions options{.kind = moments == 2 ? OptimizerKind::adamw : OptimizerKind::sgd,
                                 .momentum = moments == 1 ? 0.9 : 0};
  const Tensor start = random_tensor({elements}, DType::f32, device_);
  const Tensor gradient = random_tensor({elements}, DType::f32, device_);
  std::vector<Tensors> results;
  std::vector<Optimizer> optimizers;
  for (int side = 0; side < 2; ++side) {
    Tensors& own = results.emplace_back(Tensors{start.clone()});
    if (computed != DType::f32) own.push_back(start.to(to_torch(computed)));
    const Optimizer& optimizer =
        optimizers.emplace_back(options, Tensors{own[0]}, Tensors{gradient.clone()},
                                std::vector<Tuning>{{0.5, 0.1}}, Tensors(own.begin() + 1, own.end()));
    if (moments > 0) own.push_back(optimizer.first_moments()[0].add_(start));
    if (moments > 1) own.push_back(optimizer.second_moments()[0].add_(start.abs()));
  }
  Tensor scale = at::ones({1}, start.options());
  const Contest contest = [&](bool generated) {
    optimizers[generated ? 1 : 0].step_on_gpu(3, 1, scale, generated ? executor_->gpu_kernels() : nullptr);
    return results[generated ? 1 : 0];
  };
  const KernelVerdict verdict = verdict_on(contest, computed != DType::f32, device_);
  const Tensor before = results[1][0].clone();
  scale.fill_(NAN);
  return contest(true)[0].equal(before) ? verdict : KernelVerdict::disagrees;
}

KernelVerdict KernelTrials::run_decoding(const Quantization& quantization, DType dtype) {
  const std::int64_t rows = device_.is_cpu() ? 37 : 4099;
  const std::int64_t groups = 33 * Quantization::kLargestGroup / quantization.group;
  const at::TensorOptions bytes = at::TensorOptions(device_).dtype(at::kByte);
  const Tensor scales = quantization.format == QuantizedFormat::mxfp4
                            ? at::randint(120, 128, {rows, groups, 1}, bytes)
                            : random_tensor({rows, groups, 1}, DType::f32, device_).view(at::kByte);
  const Tensor packed =
      at::cat({at::randint(256, {rows, groups, quantization.code_bytes()}, bytes), scales}, -1);
  const Contest contest = [&](bool generated) {
    return Tensors{generated ? decode_by(*executor_->gpu_kernels(), packed, quantization, to_torch(dtype))
                             : dequantize_portably(packed, quantization, to_torch(dtype))};
  };
  return verdict_on(contest, /*has_half_precision=*/false, device_);
}

}  // namespace baton
