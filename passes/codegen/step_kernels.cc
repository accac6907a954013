#include "passes/codegen/step_kernels.h"

#include <limits>

#include "compiler/operators/terms.h"
#include "passes/codegen/target.h"
#include "runtime/program/gpu.h"

namespace baton::codegen {
namespace {

using operators::Term;
using namespace operators::terms;
using enum operators::Node::Kind;

constexpr bool kAlongRow = true;
constexpr bool kPerRow = false;
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Its number of columns is given at the launch.
KernelSource of_any_width(int axes, int lanes) {
  return {.axes = axes,
          .columns = Size::of({.kind = Factor::Kind::length, .base = {.fixed = kMostHeadLogits}}),
          .lanes = lanes};
}

/// A negative label is ignored, and the columns from `classes` on are padding. The logits become the loss's
/// gradient by them.
KernelSource head_forward(DType dtype) {
  KernelSource kernel = of_any_width(1, 8);
  const Term given = kernel.read(dtype, kAlongRow);
  const Term label = kernel.read(DType::i64, kPerRow);
  const Term classes = kernel.read(DType::i64, kPerRow);
  const Term place = kernel.expression.column();
  const Term logit = where(place < classes, given, kMinusInfinity);
  const Term is_label = equals(place, label);
  const Term logsumexp = node(maximum, logit) + node(log, node(sum, node(exp, centred(logit))));
  kernel.write(where(label < 0, 0, softmax(logit) - is_label), dtype, kAlongRow);
  kernel.write(where(label < 0, 0, logsumexp - node(sum, where(is_label, logit, 0))), DType::f32, kPerRow);
  kernel.write(logsumexp, DType::f32, kPerRow);
  kernel.write(-node(maximum, -where(equals(logit, node(maximum, logit)), place, classes)), DType::i64,
               kPerRow);
  return kernel;
}

/// For a block of the classes, in which the labels count from its first.
KernelSource head_backward(DType dtype) {
  KernelSource kernel = of_any_width(1, 8);
  const Term logit = kernel.read(dtype, kAlongRow);
  const Term label = kernel.read(DType::i64, kPerRow);
  const Term logsumexp = kernel.read(DType::f32, kPerRow);
  const Term factor = kernel.read(DType::f32, kPerRow);
  kernel.write((node(exp, logit - logsumexp) - equals(kernel.expression.column(), label)) * factor, dtype,
               kAlongRow);
  return kernel;
}

/// Reads the factors, the gradient's scale, the gradient, the moments and the master. Writes the moments, the
/// master and its half-precision copy. A scale of NaN leaves them as they are.
KernelSource update(int moments, DType computed, int lanes) {
  KernelSource kernel = of_any_width(0, lanes);
  std::map<UpdateFactor, Term> factors;
  for (int place = 0; place < kUpdateFactors; ++place)
    factors.emplace(static_cast<UpdateFactor>(place), kernel.read(DType::f32, kPerRow));
  const Term scale = kernel.read(DType::f32, kPerRow);
  const Term scaled = kernel.read(DType::f32, kAlongRow) * scale;
  std::vector<Term> state;
  while (std::ssize(state) < moments) state.push_back(kernel.read(DType::f32, kAlongRow));
  const Term value = kernel.read(DType::f32, kAlongRow);

  using enum UpdateFactor;
  const std::vector<Term> old_state = state;
  Term direction = scaled + (factors.at(gradient_decay) * value);
  if (moments == 1) direction = state[0] = direction + (factors.at(first_rate) * state[0]);
  if (moments == 2) {
    state[0] = state[0] + (factors.at(first_rate) * (direction - state[0]));
    state[1] = (factors.at(beta2) * state[1]) + (factors.at(second_rate) * direction * direction);
    direction = state[0] / ((node(sqrt, state[1]) * factors.at(deviation_factor)) + factors.at(eps));
  }
  const Term is_due = equals(scale, scale);
  const Term updated =
      where(is_due, (value * factors.at(value_factor)) - (factors.at(step_size) * direction), value);
  for (int moment = 0; moment < moments; ++moment)
    kernel.write(where(is_due, state[moment], old_state[moment]), DType::f32, kAlongRow);
  kernel.write(updated, DType::f32, kAlongRow);
  if (computed != DType::f32) kernel.write(updated, computed, kAlongRow);
  return kernel;
}

/// Each of its rows is one group.
KernelSource decoding(const Quantization& quantization, DType dtype) {
  KernelSource kernel{.axes = 1,
                      .columns = {.fixed = quantization.group},
                      .lanes = static_cast<int>(std::min<std::int64_t>(quantization.group, 8))};
  kernel.write(kernel.read_packed(quantization), dtype, kAlongRow);
  return kernel;
}

}  // namespace

std::map<std::string, KernelSource> step_kernels(const Program& program) {
  std::map<std::string, KernelSource> kernels;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (!is_head_loss(instruction.name)) continue;
      const TensorType& weight = function.values[instruction.arguments[1].value];
      if (!takes(Target::gpu, weight.dtype)) continue;
      kernels[head_kernel_name(true, weight.dtype)] = head_forward(weight.dtype);
      kernels[head_kernel_name(false, weight.dtype)] = head_backward(weight.dtype);
    }
  }
  for (const Weight& weight : program.weights) {
    const DType computed = weight.computed_type();
    if (weight.quantization) {
      for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
        if (const std::string name = decoding_kernel_name(weight.quantization, dtype);
            !kernels.contains(name))
          kernels[name] = decoding(weight.quantization, dtype);
      }
    }
    if (weight.role != WeightRole::trained || weight.master_type() != DType::f32) continue;
    for (int moments = 0; moments <= 2; ++moments) {
      for (const int lanes : {1, kUpdateLanes}) {
        if (const std::string name = update_kernel_name(moments, computed, lanes); !kernels.contains(name))
          kernels[name] = update(moments, computed, lanes);
      }
    }
  }
  return kernels;
}

}  // namespace baton::codegen
