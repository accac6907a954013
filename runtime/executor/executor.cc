#include "runtime/executor/executor.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <utility>

#include "runtime/executor/operation.h"
#include "runtime/executor/profile.h"
#include "runtime/executor/routine.h"

namespace baton {

struct Executor::State {
  State(const Program& program, int rank, WeightStore& weights, c10::Device device)
      : context{.program = program, .weights = weights, .device = device, .gradients = Gradients(weights)},
        profile(rank),
        finish_timing(profile.entry("finish_gradients")) {}

  Routine& routine(int function) {
    return routines.try_emplace(function, context.program.functions.at(function), context, profile)
        .first->second;
  }

  Context context;
  Profile profile;
  Profile::Entry* finish_timing;
  std::map<int, Routine> routines;
};

Executor::Executor(const Program& program, int rank, WeightStore& weights, c10::Device device)
    : state_(std::make_unique<State>(program, rank, weights, device)) {
  for (const Action& action : program.ranks.at(rank).actions) {
    if (action.kind == Action::Kind::call) state_->routine(action.index);
  }
}

Executor::~Executor() = default;

void Executor::begin_step(Step step) {
  state_->context.step = std::move(step);
  state_->context.metrics.clear();
  state_->context.gradients.begin_step();
  state_->profile.begin_step();
}

std::vector<at::Tensor> Executor::call(int function, RowRange rows, std::vector<at::Tensor> arguments) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  return state_->routine(function).call(rows, std::move(arguments));
}

void Executor::finish_gradients(std::span<const int> weights) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const Profile::Timer timer(state_->finish_timing);
  for (const int weight : weights) state_->context.gradients.finish(weight);
}

const std::map<std::string, at::Tensor>& Executor::metrics() const { return state_->context.metrics; }

}  // namespace baton
