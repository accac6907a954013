#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/engine/executor/executor.h"
#include "runtime/engine/executor/generated_kernels.h"
#include "runtime/engine/executor/gradients.h"
#include "runtime/engine/executor/host_values.h"
#include "runtime/engine/executor/optimizations.h"
#include "runtime/engine/executor/packed_weights.h"
#include "runtime/engine/executor/weight_store.h"
#include "runtime/engine/gpu/kernels.h"
#include "runtime/engine/transport/transport.h"
#include "runtime/program/forward_passes.h"
#include "runtime/program/program.h"

namespace baton {

/// What all operations of a rank share.
struct Context {
  const Program& program;
  WeightStore& weights;
  c10::Device device;
  /// A CPU that emulates a GPU has only the optimizations of that.
  Optimizations optimizations{program.is_for_gpu() ? c10::kCUDA : device.type()};
  Gradients gradients{weights, optimizations, program.is_for_gpu()};
  PackedWeights packed;
  std::map<std::pair<ConvolutionShape, Direction>, Convolution> convolutions;
  Step step;
  std::map<std::string, at::Tensor> metrics;
  std::vector<Prediction> predictions;
  std::map<std::string, at::Tensor> terms;
  std::map<std::string, at::Tensor> gathered;
  /// All ranks run the whole region, and the first alone reports from it.
  bool is_muted = false;
  /// By a mixture's variable: how often each micro-batch of the step chose each expert.
  std::map<int, std::vector<at::Tensor>> choices;
  ForwardPass first_pass = ForwardPass::first(program);
  ForwardPass second_pass = ForwardPass::second(program);
  /// What buffers hold once the step ends, by their index.
  std::map<int, at::Tensor> next_buffers;
  GeneratedKernels kernels{program.is_for_gpu() ? MachineCode() : program.code};
  GpuKernels gpu_kernels{program, device};
  /// Where generated kernels find what the step's random numbers start from, and the number of each sample.
  at::Tensor random_state;
  at::Tensor sample_numbers;
  HostValues host{*this};

  bool uses_gpu_kernels() const {
    return gpu_kernels.usable() && optimizations.on(Optimization::codegen) && step.use_generated_kernels;
  }

  /// The index in Program::weights.
  int weight_named(const std::string& name) const;
  /// Adds a single element to a metric.
  void report(const std::string& metric, const at::Tensor& part);
};

/// The state of one call of a function.
struct Frame {
  const Microbatch* samples = nullptr;
  std::vector<at::Tensor> values;
  /// Of the collectives whose results nothing has needed yet.
  std::vector<Receipt> arrivals;

  void set(int value, at::Tensor tensor) {
    if (value >= 0) values[value] = std::move(tensor);
  }
};

/// An instruction with everything looked up.
using Operation = std::function<void(Frame&)>;

/// For every opcode but `call` and `loop`. Nothing uses the values in `dying` afterwards.
Operation builtin_operation(const Instruction& instruction, const Function& function,
                            const std::set<int>& dying, Context& context);

}  // namespace baton
