#include "runtime/engine/executor/executor.h"

#include <ATen/ATen.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <set>
#include <utility>

#include "runtime/engine/executor/operation.h"
#include "runtime/engine/executor/profile.h"
#include "runtime/engine/executor/routine.h"
#include "runtime/program/random_numbers.h"

namespace baton {

struct Executor::State {
  State(const Program& program, int rank, WeightStore& weights, c10::Device device)
      : context{.program = program, .weights = weights, .device = device},
        rank(rank),
        profile(rank, device, program.is_for_gpu() && device.is_cpu()),
        finish_timing(profile.entry("finish_gradients")) {
    if (!context.gpu_kernels.usable()) return;
    context.sample_numbers = at::arange(program.batch_size, at::TensorOptions(device).dtype(at::kLong));
    context.random_state = context.sample_numbers.new_empty({});
  }

  Routine& routine(int function) {
    return routines.try_emplace(function, context.program.functions.at(function), context, profile)
        .first->second;
  }

  Context context;
  int rank;
  Profile profile;
  Profile::Entry* finish_timing;
  std::map<int, Routine> routines;
};

Executor::Executor(const Program& program, int rank, WeightStore& weights, c10::Device device)
    : state_(std::make_unique<State>(program, rank, weights, device)) {
  std::set<int> microbatches;
  for (const Action& action : program.ranks.at(rank).actions) {
    if (action.kind != Action::Kind::call) continue;
    state_->routine(action.index);
    if (action.microbatch >= 0) microbatches.insert(action.microbatch);
  }
  if (microbatches.size() < 2 || program.shard >= Sharding::gradients)
    state_->context.optimizations.turn_off(Optimization::packing);
}

Executor::~Executor() = default;

void Executor::begin_step(Step step) {
  Context& context = state_->context;
  state_->profile.begin_step(step.number);
  context.step = std::move(step);
  context.metrics.clear();
  context.choices.clear();
  context.host.begin_step();
  if (context.random_state.defined())
    context.random_state.fill_(
        static_cast<std::int64_t>(random_state(context.step.seed, context.step.number)));
  // Each length of the samples has convolutions of its own.
  constexpr std::size_t kMostConvolutions = 1024;
  if (!context.step.lengths.empty() && context.convolutions.size() > kMostConvolutions)
    context.convolutions.clear();
  context.gradients.begin_step();
  if (context.optimizations.on(Optimization::packing))
    context.packed.begin_step(context.program, context.weights);
}

std::vector<at::Tensor> Executor::call(int function, const Microbatch& samples,
                                       std::vector<at::Tensor> arguments,
                                       const std::function<void(int)>& accumulated) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  Context& context = state_->context;
  context.is_muted = state_->rank != 0 && context.program.functions[function].is_whole_region();
  return state_->routine(function).call(samples, std::move(arguments), /*is_idle=*/false, accumulated);
}

std::vector<at::Tensor> Executor::call_without_samples(int function, const Microbatch& samples,
                                                       std::vector<at::Tensor> arguments) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  return state_->routine(function).call(samples, std::move(arguments), /*is_idle=*/true);
}

std::vector<LiveSet> Executor::find_tokens(const Microbatch& samples) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  Context& context = state_->context;
  const Function& token_finder = context.program.functions[context.program.token_finder.value()];
  std::vector<LiveSet> sets;
  std::vector<int> wanted;
  for (const Instruction& instruction : token_finder.instructions) {
    if (instruction.opcode != Instruction::Opcode::live) continue;
    const std::vector<Argument>& given = instruction.arguments;
    sets.push_back({.variable = static_cast<int>(given[1].integer.fixed),
                    .work = given[2].real,
                    .is_of_tokens = given.size() > 3 && given[3].boolean,
                    .is_joined = given.size() > 6 && given[6].boolean});
    wanted.insert(wanted.end(), {given[0].value, given.size() == 5 ? given[4].value : -1,
                                 given.size() > 5 ? given[5].value : -1});
  }
  const std::vector<at::Tensor> values = context.host.compute(token_finder, wanted, samples);
  for (std::size_t index = 0; index < sets.size(); ++index) {
    sets[index].marks = values[3 * index];
    sets[index].first_copies = values[(3 * index) + 1];
    sets[index].owners = values[(3 * index) + 2];
  }
  return sets;
}

at::Tensor Executor::choices(const Mixture& mixture) const {
  const std::vector<at::Tensor>& parts = state_->context.choices[mixture.variable];
  return parts.empty() ? at::zeros({mixture.experts}, at::kLong) : at::stack(parts).sum(0);
}

const GpuKernels* Executor::gpu_kernels() const {
  return state_->context.uses_gpu_kernels() ? &state_->context.gpu_kernels : nullptr;
}

bool Executor::skips(int slot) const {
  const Context& context = state_->context;
  if (context.step.is_first_pass) return !context.first_pass.slots[slot];
  return context.step.has_gathered && !context.second_pass.slots[slot];
}

void Executor::finish_gradients(std::span<const int> weights) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const Profile::Timer timer(state_->finish_timing);
  for (const int weight : weights) state_->context.gradients.finish(weight);
}

void Executor::end_step() {
  Context& context = state_->context;
  for (auto& [weight, value] : std::exchange(context.next_buffers, {}))
    context.weights.values[weight] = std::move(value);
}

std::vector<Prediction> Executor::take_predictions() {
  return std::exchange(state_->context.predictions, {});
}

std::map<std::string, at::Tensor> Executor::take_terms() { return std::exchange(state_->context.terms, {}); }

void Executor::set_gathered(std::map<std::string, at::Tensor> values) {
  state_->context.gathered = std::move(values);
}

const std::map<std::string, at::Tensor>& Executor::metrics() const { return state_->context.metrics; }

}  // namespace baton
