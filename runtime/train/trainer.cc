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
  const std::vector<Weight>& weights = loop.program().weights;
  const auto scale = std::ranges::find(weights, kLossScale, &Weight::name);
  if (scale != weights.end()) scale_weight_ = scale - weights.begin();
  std::iota(everyone_.begin(), everyone_.end(), 0);
  for (const Share& share : loop.keeper().shares()) {
    if (share.primary) counted_.push_back(share.gradient);
  }
}

void Trainer::train(Step step, std::vector<Span>* spans) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const std::int64_t number = step.number;
  if (scales_loss() && loop_.keeper().store().values[*scale_weight_].defined()) {
    loop_.keeper().store().values[*scale_weight_].fill_(loss_scale_.factor);
  }
  loop_.compute_gradients(std::move(step), spans);
  flush_metrics();

  const std::size_t last_action = loop_.program().ranks[loop_.transport().rank()].actions.size() - 1;
  const SpanTimer timer(spans, number, static_cast<int>(last_action));
  if (!loop_.metrics().loss_seems_finite()) throw NotFinite(number, first_sighting(false));
  update(number);

  loop_.metrics().start_collecting();
  if (loop_.transport().rank() == 0) unreported_step_ = number;
  if (!loop_.metrics().must_wait()) flush_metrics();
}

void Trainer::update(std::int64_t number) {
  constexpr double kAgainstZeroNorm = 1e-6;
  const double unscaling = scales_loss() ? 1 / loss_scale_.factor : 1;
  const at::Tensor norm = options_.clip_norm || scales_loss() ? gradient_norm().mul_(unscaling) : at::Tensor();
  if (scales_loss() && !all_finite(norm)) {
    if (!loss_scale_.after_overflow()) throw NotFinite(number, first_sighting(true));
    return;
  }
  at::Tensor factor;
  if (options_.clip_norm) {
    factor = norm.add_(kAgainstZeroNorm).reciprocal_().mul_(*options_.clip_norm).clamp_max_(1.0).mul_(unscaling).to(at::kFloat);
  } else if (scales_loss()) {
    factor = norm.fill_(unscaling).to(at::kFloat);
  }
  if (!optimizer_.step(number - loss_scale_.skipped_steps, options_.learning_rate, factor)) throw NotFinite(number, first_sighting(true));
  if (scales_loss()) loss_scale_.after_clean_step();
  loop_.keeper().after_update();
}

void Trainer::flush_metrics() {
  if (!unreported_step_) return;
  std::vector<double> values = loop_.metrics().collect();
  if (scales_loss()) values.push_back(loss_scale_.factor);
  sink_(*std::exchange(unreported_step_, std::nullopt), values);
}

std::vector<std::string> Trainer::metric_names() const {
  std::vector<std::string> names = loop_.roles().metrics;
  if (scales_loss()) names.emplace_back("loss_scale");
  return names;
}

std::int64_t Trainer::peak_state_bytes() const {
  std::int64_t bytes = loop_.keeper().peak_bytes();
  for (const auto* moments : {&optimizer_.first_moments(), &optimizer_.second_moments()}) {
    for (const at::Tensor& moment : *moments)
      bytes += moment.defined() ? static_cast<std::int64_t>(moment.nbytes()) : 0;
  }
  return bytes;
}

at::Tensor Trainer::gradient_norm() const {
  const at::Tensor squares = at::zeros({}, at::TensorOptions(at::kDouble).device(loop_.device()));
  if (!counted_.empty()) squares.add_(at::stack(at::_foreach_norm(counted_, 2)).to(at::kDouble).square().sum());
  loop_.transport().all_reduce(squares.view(1), everyone_);
  return squares.sqrt_();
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
