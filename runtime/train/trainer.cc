#include "runtime/train/trainer.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace baton {
namespace {

std::vector<at::Tensor> pick(const std::vector<Share>& shares, at::Tensor Share::* member) {
  std::vector<at::Tensor> picked;
  picked.reserve(shares.size());
  for (const Share& share : shares) picked.push_back(share.*member);
  return picked;
}

int last_stage_with(const Program& program, Instruction::Opcode opcode, const std::string& name) {
  int stage = 0;
  for (const Function& function : program.functions) {
    const auto matches = [&](const Instruction& instruction) {
      return instruction.opcode == opcode && instruction.name == name;
    };
    if (std::ranges::any_of(function.instructions, matches)) stage = std::max(stage, function.stage);
  }
  return stage;
}

}  // namespace

Trainer::Trainer(RankLoop& loop, const UpdateOptions& options, MetricsSink sink)
    : loop_(loop),
      options_(options),
      sink_(std::move(sink)),
      optimizer_(options.optimizer, pick(loop.keeper().shares(), &Share::value),
                 pick(loop.keeper().shares(), &Share::gradient)),
      everyone_(loop.transport().ranks()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  for (const Share& share : loop.keeper().shares()) {
    if (share.primary) counted_.push_back(share.gradient);
  }
}

void Trainer::train(Step step, std::vector<Span>* spans) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const std::int64_t number = step.number;
  loop_.compute_gradients(std::move(step), spans);
  flush_metrics();

  const std::size_t update = loop_.program().ranks[loop_.transport().rank()].actions.size() - 1;
  const SpanTimer timer(spans, number, static_cast<int>(update));
  if (!loop_.metrics().loss_seems_finite()) throw NotFinite(number, first_sighting(false));
  const at::Tensor scale = options_.clip_norm ? clipping_factor(*options_.clip_norm) : at::Tensor();
  if (!optimizer_.step(number, options_.learning_rate, scale)) throw NotFinite(number, first_sighting(true));
  loop_.keeper().after_update();

  loop_.metrics().start_collecting();
  if (loop_.transport().rank() == 0) unreported_step_ = number;
  if (!loop_.metrics().must_wait()) flush_metrics();
}

void Trainer::flush_metrics() {
  if (const auto step = std::exchange(unreported_step_, std::nullopt))
    sink_(*step, loop_.metrics().collect());
}

std::int64_t Trainer::peak_state_bytes() const {
  std::int64_t bytes = loop_.keeper().peak_bytes();
  for (const auto* moments : {&optimizer_.first_moments(), &optimizer_.second_moments()}) {
    for (const at::Tensor& moment : *moments)
      bytes += moment.defined() ? static_cast<std::int64_t>(moment.nbytes()) : 0;
  }
  return bytes;
}

at::Tensor Trainer::clipping_factor(double clip_norm) const {
  const at::Tensor squares = at::zeros({1}, at::TensorOptions(at::kDouble).device(loop_.device()));
  if (!counted_.empty())
    squares.add_(at::stack(at::_foreach_norm(counted_, 2)).to(at::kDouble).square().sum());
  loop_.transport().all_reduce(squares, everyone_);
  constexpr double kAgainstZeroNorm = 1e-6;
  return squares.sqrt()
      .add_(kAgainstZeroNorm)
      .reciprocal_()
      .mul_(clip_norm)
      .clamp_max_(1.0)
      .to(at::kFloat)
      .squeeze();
}

Sighting Trainer::first_sighting(bool loss_is_finite) const {
  const Program& program = loop_.program();
  std::vector<Sighting> sightings;
  if (loop_.sighting()) sightings.push_back(*loop_.sighting());
  if (!loss_is_finite) {
    sightings.push_back({last_stage_with(program, Instruction::Opcode::report, loop_.roles().metrics.front()),
                         true, "the loss"});
  }
  for (const Share& share : loop_.keeper().shares()) {
    if (all_finite(share.gradient)) continue;
    const std::string& name = program.weights[share.weight].name;
    sightings.push_back({last_stage_with(program, Instruction::Opcode::accumulate, name), false,
                         fmt::format("the gradient of '{}'", name)});
  }
  if (sightings.empty()) return {.what = "the norm of all gradients"};
  return std::ranges::min(sightings, {}, &Sighting::order);
}

}  // namespace baton
