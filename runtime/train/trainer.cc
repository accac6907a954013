#include "runtime/train/trainer.h"

#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "runtime/gpu/waiting.h"
#include "runtime/report/layout_note.h"
#include "runtime/train/memory_use.h"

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

/// Puts the place before what was seen there, as the message has it.
Sighting placed(const Program& program, Sighting sighting) {
  sighting.what = fmt::format("{}, in {}", chunk_place(program, sighting.stage), sighting.what);
  return sighting;
}

std::vector<Tuning> tunings_of(RankLoop& loop, const UpdateOptions& options) {
  std::vector<Tuning> tunings;
  for (const Share& share : loop.keeper().shares()) {
    Tuning& tuning = tunings.emplace_back(options.learning_rate, options.optimizer.weight_decay);
    for (const ParameterGroup& group : options.groups) {
      if (!loop.program().weights[share.weight].matches(group.pattern)) continue;
      tuning = {group.learning_rate.value_or(tuning.learning_rate),
                group.weight_decay.value_or(tuning.weight_decay)};
    }
  }
  return tunings;
}

}  // namespace

Trainer::Trainer(RankLoop& loop, const UpdateOptions& options)
    : loop_(loop),
      options_(options),
      optimizer_(options.optimizer, pick(loop.keeper().shares(), &Share::value),
                 pick(loop.keeper().shares(), &Share::gradient), tunings_of(loop, options),
                 pick(loop.keeper().shares(), &Share::narrow)) {
  const std::vector<Weight>& weights = loop.program().weights;
  const auto scale = std::ranges::find(weights, kLossScale, &Weight::name);
  if (scale != weights.end()) scale_weight_ = scale - weights.begin();
  for (const Share& share : loop.keeper().shares()) {
    if (share.primary) counted_.push_back(share.gradient);
  }
  const std::vector<std::vector<Mixture>> all = mixtures_by_pipeline_rank(loop.program());
  mixtures_ = all[loop.program().ranks[loop.transport().rank()].pipeline_rank];
  for (const std::vector<Mixture>& mixtures : all) {
    std::int64_t experts = 0;
    for (const Mixture& mixture : mixtures) experts += mixture.experts;
    most_experts_ = std::max(most_experts_, experts);
  }
}

StepReport Trainer::train(Step step, std::vector<Span>* spans, const BeforeUpdate& before_update) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  StepReport report{.step = step.number,
                    .learning_rate = options_.learning_rate * options_.schedule.share_at(step.number),
                    .rows = step.rows};
  if (scale_weight_) {
    report.loss_scale = loss_scale_.factor;
    const at::Tensor& scale = loop_.keeper().store().values[*scale_weight_];
    if (scale.defined()) scale.fill_(loss_scale_.factor);
  }
  loop_.stopwatch().begin_step(step.number, spans);
  loop_.compute_gradients(std::move(step));
  report.tokens = loop_.deal().tokens;

  const std::size_t last_action = loop_.program().ranks[loop_.transport().rank()].actions.size() - 1;
  const bool with_statistics =
      options_.statistics_every > 0 && (report.step - 1) % options_.statistics_every == 0;
  const at::Tensor squares =
      with_statistics || options_.clip_norm || !loop_.device().is_cpu() ? gradient_squares() : at::Tensor();
  const at::Tensor loss = loop_.metrics().own_loss();
  const bool wants_checkpoint = before_update && before_update();
  loop_.metrics().start_collecting(with_statistics ? take_statistics(squares) : at::Tensor());
  {
    const Stopwatch::Lap lap(loop_.stopwatch(), static_cast<int>(last_action), /*is_busy=*/false);
    const Consensus consensus = agree(squares, loss, wants_checkpoint);
    report.wants_checkpoint = consensus.wants_checkpoint;
    if (loop_.transport().rank() == 0) receive_metrics(report);
    // A loss without labels is NaN, and has gradients of zero. With a finite loss, its scale may be at fault.
    if (!consensus.gradients_are_finite &&
        !(scales_loss() && consensus.loss_is_finite && loss_scale_.after_overflow()))
      throw NotFinite(report.step, first_sighting(all_finite(loss)));
    is_updating_ = true;
    if (consensus.gradients_are_finite) update(report.step, consensus);
  }
  loop_.stopwatch().end_step();
  is_updating_ = false;
  return report;
}

Trainer::Consensus Trainer::agree(const at::Tensor& squares, const at::Tensor& loss,
                                  bool wants_checkpoint) const {
  const bool on_cpu = loop_.device().is_cpu();
  // Finite squares settle it, but finite gradients may have squares that overflow.
  const bool is_faulty = on_cpu && !(squares.defined() && std::isfinite(squares.item<double>())) &&
                         !std::ranges::all_of(counted_, all_finite);
  at::Tensor sums = at::tensor({is_faulty ? 1.0 : 0.0, wants_checkpoint ? 1.0 : 0.0}, at::kDouble);
  sums = at::cat({sums.to(loop_.device(), /*non_blocking=*/true), loss, squares.defined() ? squares : loss});
  loop_.sum_over_all_ranks(sums);
  loop_.transport().wait_all();
  await_device(loop_.device());
  sums = sums.cpu();
  const double* sum = sums.const_data_ptr<double>();
  return {.norm = squares.defined() ? std::sqrt(sum[3]) : 0,
          .gradients_are_finite = on_cpu ? sum[0] == 0 : std::isfinite(sum[3]),
          .loss_is_finite = std::isfinite(sum[2]),
          .wants_checkpoint = sum[1] > 0};
}

void Trainer::receive_metrics(StepReport& report) {
  const at::Tensor table = loop_.metrics().collect().cpu();
  const std::size_t metrics = loop_.roles().metrics.size();
  report.metrics.resize(metrics);
  for (std::int64_t rank = 0; rank < table.size(0); ++rank) {
    const std::span row(table.const_data_ptr<double>() + (rank * table.size(1)), table.size(1));
    std::ranges::transform(report.metrics, row, report.metrics.begin(), std::plus());
    const std::span extras = row.subspan(metrics);
    if (!extras.empty())
      report.ranks.push_back({extras[0], extras[1], extras[2], {extras.begin() + 3, extras.end()}});
  }
}

void Trainer::update(std::int64_t number, const Consensus& consensus) {
  constexpr double kAgainstZeroNorm = 1e-6;
  double factor = scales_loss() ? 1 / loss_scale_.factor : 1;
  if (options_.clip_norm)
    factor *= std::min(1.0, *options_.clip_norm / ((consensus.norm * factor) + kAgainstZeroNorm));
  {
    const Stopwatch::Lap lap(loop_.stopwatch(), std::nullopt, /*is_busy=*/true);
    optimizer_.step(number - loss_scale_.skipped_steps, options_.schedule.share_at(number),
                    factor == 1 ? at::Tensor()
                                : at::full({1}, factor, at::TensorOptions(at::kFloat).device(loop_.device())),
                    loop_.gpu_kernels());
  }
  if (scales_loss()) loss_scale_.after_clean_step();
  loop_.keeper().after_update();
}

std::int64_t Trainer::peak_state_bytes() const {
  std::int64_t bytes = loop_.keeper().peak_bytes();
  for (const auto* moments : {&optimizer_.first_moments(), &optimizer_.second_moments()}) {
    for (const at::Tensor& moment : *moments)
      bytes += moment.defined() ? static_cast<std::int64_t>(moment.nbytes()) : 0;
  }
  return bytes;
}

at::Tensor Trainer::gradient_squares() const {
  std::map<c10::ScalarType, std::vector<at::Tensor>> by_type;
  for (const at::Tensor& gradient : counted_) by_type[gradient.scalar_type()].push_back(gradient);
  const at::Tensor squares = at::zeros({1}, at::TensorOptions(at::kDouble).device(loop_.device()));
  // The norm of gradients in float16 overflows long before any of them does.
  for (const auto& [type, gradients] : by_type)
    squares.add_(
        at::stack(at::_foreach_norm(gradients, 2, at::toOpMathType(type))).to(at::kDouble).square().sum());
  return squares;
}

at::Tensor Trainer::take_statistics(const at::Tensor& squares) {
  const double idle_share = 1 - loop_.stopwatch().take_recent().busy_share();
  std::vector numbers = {
      at::tensor({idle_share, static_cast<double>(peak_tensor_bytes(loop_.device()))}, at::kDouble)};
  std::int64_t spare = most_experts_;
  for (const Mixture& mixture : mixtures_) spare -= numbers.emplace_back(loop_.choices(mixture)).numel();
  const at::Tensor on_host = at::constant_pad_nd(at::cat(numbers), {0, spare});
  return at::cat({squares, on_host.to(loop_.device(), /*non_blocking=*/true)});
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
  if (sightings.empty()) return placed(program, {.what = "the norm of all gradients"});
  return placed(program, std::ranges::min(sightings, {}, &Sighting::order));
}

}  // namespace baton
