#include "driver/measure.h"

#include <ATen/Context.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "driver/arrays.h"
#include "passes/layout/batch_limits.h"
#include "passes/partition/outline.h"
#include "runtime/base/error/user_error.h"
#include "runtime/engine/executor/executor.h"
#include "runtime/engine/optim/optimizer.h"
#include "runtime/engine/step/assignment.h"
#include "runtime/io/data/data_check.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

constexpr int kMostMicrobatches = 8;
/// The sample counts take turns, so that a busy moment of the machine does not make one of them look slow.
constexpr int kTurns = 5;
constexpr int kMostRoundsPerTurn = 10;
constexpr double kSecondsPerTurn = 0.1;

/// Seconds, by function.
using Timings = std::map<int, std::vector<double>>;

double median(std::vector<double> timings) {
  std::ranges::sort(timings);
  return timings[timings.size() / 2];
}

/// The functions of one chunk for each signature, in an order in which they can run.
std::vector<int> distinct_functions(const Program& program, const std::vector<std::string>& signatures) {
  std::map<std::string_view, int> first_chunks;
  for (int chunk = 0; chunk < std::ssize(signatures); ++chunk) first_chunks.emplace(signatures[chunk], chunk);
  std::vector<int> order;
  for (int index = 0; index < std::ssize(program.functions); ++index) {
    const Function& function = program.functions[index];
    if (program.token_finder == index || function.is_whole_region()) continue;
    if (function.phase == Phase::prepare || first_chunks.at(signatures[function.chunk]) == function.chunk)
      order.push_back(index);
  }
  std::ranges::stable_sort(order, {}, [&](int index) {
    const Function& function = program.functions[index];
    return std::pair(function.phase, function.phase > Phase::forward ? -function.chunk : function.chunk);
  });
  return order;
}

/// Small enough for no sum to overflow.
at::Tensor made_up(const TensorType& type) {
  constexpr double kLargest = 0.01;
  const at::Tensor zeros = at::zeros(type.sizes(0), to_torch(type.dtype));
  return zeros.is_floating_point() ? zeros.uniform_(0, kLargest) : zeros;
}

std::string name_at(const TensorType& type, const Extent& extent) {
  return to_string(TensorType::fixed(type.dtype, type.sizes(extent)));
}

class Bench {
 public:
  Bench(Program program, std::vector<int> order, const std::function<at::Tensor(const Weight&)>& contents,
        c10::Device device)
      : program_(std::move(program)), order_(std::move(order)), device_(device) {
    const auto indices = indices_by_name(program_.weights);
    weights_.values.resize(indices.size());
    weights_.gradients.resize(indices.size());
    program_.ranks.resize(1);
    std::vector<int> called = order_;
    if (program_.token_finder) called.push_back(*program_.token_finder);
    for (const int function : called) {
      if (program_.token_finder != function)
        program_.ranks.front().actions.push_back({.index = function, .microbatch = 0});
      for (const Binding argument : program_.functions[function].arguments)
        last_readers_[argument.slot] = function;
      for (const Instruction& instruction : program_.functions[function].instructions) {
        using enum Instruction::Opcode;
        if (instruction.opcode != read && instruction.opcode != write && instruction.opcode != accumulate)
          continue;
        const int weight = indices.at(instruction.name);
        at::Tensor& value = weights_.values[weight];
        const Weight& declared = program_.weights[weight];
        if (!value.defined()) {
          value =
              (declared.is_meta || declared.quantization ? made_up(declared.kept_type()) : contents(declared))
                  .to(device, to_torch(declared.kept_type().dtype))
                  .clone(at::MemoryFormat::Contiguous);
        }
        if (instruction.opcode != accumulate) continue;
        weights_.gradients[weight] =
            at::zeros_like(value, value.options().dtype(to_torch(declared.master_type())));
        accumulators_[weight] = function;
      }
    }
  }

  /// Adds the seconds of each function for one micro-batch.
  void time_functions(const Step& step, std::int64_t samples, Timings& timings) {
    program_.microbatches =
        static_cast<int>(std::min<std::int64_t>(step.samples / samples, kMostMicrobatches));
    Executor executor(program_, 0, weights_, device_);
    double spent = 0;
    for (int round = 0; spent < kSecondsPerTurn && round <= kMostRoundsPerTurn; ++round) {
      executor.begin_step(step);
      for (const auto [function, seconds] : time_step(executor, samples, step)) {
        // The first round makes the kernels and warms the allocator.
        if (round == 0) continue;
        timings[function].push_back(seconds / program_.microbatches);
        spent += seconds;
      }
    }
    stand_ins_.clear();
  }

  double update_seconds_per_byte() {
    // Adam reads the gradient, and reads and writes the weight and two moments.
    constexpr std::size_t kPasses = 7;
    std::vector<at::Tensor> values;
    std::vector<at::Tensor> gradients;
    std::size_t bytes = 1;
    for (const auto [weight, function] : accumulators_) {
      values.push_back(weights_.values[weight].to(weights_.gradients[weight].dtype()));
      gradients.push_back(weights_.gradients[weight]);
      bytes += kPasses * values.back().nbytes();
    }
    Optimizer optimizer({.kind = OptimizerKind::adam}, values, gradients, std::vector<Tuning>(values.size()));
    std::vector<double> timings;
    for (std::int64_t step = 1; step <= kTurns; ++step) {
      timings.push_back(seconds_of([&] {
        device_.is_cpu() ? optimizer.step(step, 0, {})
                         : optimizer.step_on_gpu(step, 0, at::ones({1}, device_), nullptr);
      }));
    }
    return median(timings) / static_cast<double>(bytes);
  }

 private:
  double seconds_of(const std::function<void()>& work) const {
    const auto now = [&] {
      if (!device_.is_cpu()) c10::impl::VirtualGuardImpl(device_.type()).synchronizeDevice(device_.index());
      return std::chrono::steady_clock::now();
    };
    const auto start = now();
    work();
    return std::chrono::duration<double>(now() - start).count();
  }

  /// A slot that a repeated layer would have filled gets another tensor of its type.
  at::Tensor take(int slot, int function, const Extent& extent) {
    if (const auto found = slots_.find(slot); found != slots_.end()) {
      const bool last = last_readers_[slot] == function && !program_.slots[slot].whole_batch;
      return last ? std::move(slots_.extract(found).mapped()) : found->second;
    }
    const TensorType& type = program_.slots[slot].type;
    at::Tensor& stand_in = stand_ins_[name_at(type, extent)];
    const at::TensorOptions options = at::TensorOptions(to_torch(type.dtype)).device(device_);
    if (!stand_in.defined()) {
      stand_in = is_floating(type.dtype) ? at::rand(type.sizes(extent), options)
                                         : at::zeros(type.sizes(extent), options);
    }
    return stand_in;
  }

  std::map<int, double> time_step(Executor& executor, std::int64_t samples, const Step& step) {
    std::map<int, double> seconds;
    for (int microbatch = 0; microbatch < program_.microbatches; ++microbatch) {
      const Microbatch whole{.count = step.samples, .variables = step.lengths};
      Microbatch own{.first = microbatch * samples, .count = samples, .variables = step.lengths};
      if (program_.token_finder) find_live_sets(executor, own, device_);
      for (const int index : order_) {
        const Function& function = program_.functions[index];
        const bool prepares = function.phase == Phase::prepare;
        if (prepares && microbatch > 0) continue;
        std::vector<at::Tensor> values;
        values.reserve(function.arguments.size());
        for (const Binding argument : function.arguments)
          values.push_back(
              take(argument.slot, index, (program_.slots[argument.slot].whole_batch ? whole : own).extent()));
        seconds[index] +=
            seconds_of([&] { values = executor.call(index, prepares ? whole : own, std::move(values)); });
        for (const auto& [result, value] : llvm::zip(function.results, values)) {
          // Stand-ins that operators made have the strides that the next operator will meet.
          const TensorType& type = program_.slots[result.slot].type;
          if (!prepares && is_floating(type.dtype))
            stand_ins_.try_emplace(name_at(type, own.extent()), value);
          if (last_readers_.contains(result.slot)) slots_[result.slot] = value;
        }
      }
    }
    // A kernel may put off its part of a gradient until here.
    for (const auto& [weight, function] : accumulators_) {
      seconds[function] += seconds_of([&] { executor.finish_gradients({&weight, 1}); });
    }
    return seconds;
  }

  Program program_;
  std::vector<int> order_;
  c10::Device device_;
  WeightStore weights_;
  std::map<int, int> last_readers_;
  /// A function that adds to each weight's gradient.
  std::map<int, int> accumulators_;
  std::map<int, at::Tensor> slots_;
  std::map<std::string, at::Tensor> stand_ins_;
};

Step sample_step(const Compilation& compilation, const Program& program, c10::Device device) {
  if (compilation.data()) check_data(*compilation.data(), program);
  const auto batch =
      sample_batch(compilation.data(), compilation.trace_request().arrays, program, program.batch_size, 0);
  Step step{.samples = program.batch_size};
  for (const Input& input : program.inputs) {
    const at::Tensor& samples = batch.at(input.name);
    std::vector<std::int64_t> repeats(samples.dim(), 1);
    repeats.front() = llvm::divideCeilSigned(step.samples, samples.size(0));
    step.inputs.push_back(
        step.inputs_on_host.emplace_back(samples.repeat(repeats).slice(0, 0, step.samples)).to(device));
  }
  step.lengths = lengths_in(program.inputs, step.inputs);
  return step;
}

}  // namespace

CostTable measure_costs(const Compilation& compilation, const CompileOptions& options) {
  const c10::Device device = options.device == "cuda" ? c10::Device(c10::kCUDA, 0) : c10::Device(c10::kCPU);
  if (device.is_cuda() && !at::hasCUDA()) {
    throw UserError("cannot time operations on cuda: this build or this machine has no GPU",
                    "profile on a GPU with the CUDA build, or describe the GPU with --device-description");
  }
  const mlir::OwningOpRef<mlir::ModuleOp> module = compilation.module().clone();
  const BatchLimits limits = batch_limits(*module);
  const Blocks blocks(*module);
  std::vector<std::string> signatures;
  std::vector<int> cuts;
  for (int block = 0; block < blocks.count(); ++block) {
    signatures.push_back(signature_of(blocks, block));
    if (block > 0) cuts.push_back(block);
  }
  outline_chunks(blocks, cuts);
  Emitted emitted = emit_program(*module);
  emitted.program.device = options.device;
  const Program& program = emitted.program;
  Bench bench(program, distinct_functions(program, signatures), compilation.contents(emitted), device);
  const Step step = sample_step(compilation, program, device);

  const std::int64_t least =
      limits.coupling.empty() ? std::min(limits.least_samples, step.samples) : step.samples;
  std::set<std::int64_t> microbatch_sizes = {least};
  for (std::int64_t samples = llvm::divideCeilSigned(step.samples, options.layout.microbatches.value_or(1));
       samples > least; samples = (samples + 1) / 2) {
    microbatch_sizes.insert(samples);
  }
  std::map<std::int64_t, Timings> timings;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const std::int64_t samples : microbatch_sizes) bench.time_functions(step, samples, timings[samples]);
  }
  CostTable table{.device = options.device};
  for (const std::int64_t samples : microbatch_sizes) {
    for (const std::string& signature : signatures) table.operations[signature][samples] = {};
    for (const auto& [index, seconds] : timings[samples]) {
      const Function& function = program.functions[index];
      if (function.phase != Phase::prepare)
        table.operations[signatures[function.chunk]][samples].of(function.phase) = median(seconds);
    }
  }
  table.update_seconds_per_byte = bench.update_seconds_per_byte();
  return table;
}

}  // namespace baton
