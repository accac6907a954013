#include "runtime/engine/step/trainer.h"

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

#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/step/memory_use.h"
#include "runtime/io/report/layout_note.h"

namespace baton {
namespace {

int last_chunk_with(const Program& program, Instruction::Opcode opcode, const std::string& name) {
  int chunk = 0;
  for (const Function& function : program.functions) {
    const auto matches = [&](const Instruction& instruction) {
      return instruction.opcode == opcode && instruction.name == name;
    };
    if (std::ranges::any_of(function.instructions, matches)) chunk = std::max(chunk, function.chunk);
  }
  return chunk;
}

/// Puts the place before what was seen there, as the message has it.
NotFiniteSite placed(const Program& program, NotFiniteSite site) {
  site.what = fmt::format("{}, in {}", chunk_place(program, site.chunk), site.what);
  return site;
}

std::optional<OnEmulatedGpu> counting_for(const RankLoop& loop) {
  return loop.emulates_gpu() ? std::optional<OnEmulatedGpu>(std::in_place) : std::nullopt;
}

/// One double.
at::Tensor sum_of_squares(const std::vector<at::Tensor>& norms, c10::Device device) {
  if (norms.empty()) return at::zeros({1}, at::TensorOptions(at::kDouble).device(device));
  return at::stack(norms).to(at::kDouble).square().sum().view(1);
}

void add_metrics(const at::Tensor& table, std::size_t metrics, StepReport& report) {
  report.metrics.resize(metrics);
  for (std::int64_t rank = 0; rank < table.size(0); ++rank) {
    const std::span sample(table.const_data_ptr<double>() + (rank * table.size(1)), table.size(1));
    std::ranges::transform(report.metrics, sample, report.metrics.begin(), std::plus());
    const std::span extras = sample.subspan(metrics);
    if (!extras.empty())
      report.ranks.push_back({extras[0], extras[1], extras[2], {extras.begin() + 3, extras.end()}});
  }
}

}  // namespace

Trainer::Trainer(RankLoop& loop, const UpdateOptions& options)
    : loop_(loop), options_(options), update_(loop, options) {
  const std::vector<Weight>& weights = loop.program().weights;
  const auto scale = std::ranges::find(weights, kLossScale, &Weight::name);
  if (scale != weights.end()) scale_weight_ = scale - weights.begin();
  for (const WeightShard& shard : loop.keeper().shards()) {
    if (shard.primary) counted_.push_back(shard);
  }
  const std::vector<std::vector<Mixture>> all = mixtures_by_stage(loop.program());
  mixtures_ = all[loop.program().ranks[loop.transport().rank()].stage];
  for (const std::vector<Mixture>& mixtures : all) {
    std::int64_t experts = 0;
    for (const Mixture& mixture : mixtures) experts += mixture.experts;
    most_experts_ = std::max(most_experts_, experts);
  }
}

void Trainer::compute_gradients(Step step, std::vector<Span>* spans) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const auto counting = counting_for(loop_);
  latest_ = {.step = step.number,
             .learning_rate = update_.groups().front()["lr"] * options_.schedule.share_at(step.number),
             .samples = step.samples};
  if (scale_weight_) {
    latest_.loss_scale = loss_scale_.factor;
    const at::Tensor& scale = loop_.keeper().store().values[*scale_weight_];
    if (scale.defined()) scale.fill_(loss_scale_.factor);
  }
  if (has_accumulated_) std::erase_if(step.unused_weights, [&](int each) { return !unused_.contains(each); });
  unused_ = step.unused_weights;
  loop_.stopwatch().begin_step(step.number, spans);
  loop_.compute_gradients(std::move(step));
  latest_.tokens = loop_.assignment().tokens;
}

void Trainer::accumulate(double scale) {
  add_accumulated(scale);
  has_accumulated_ = true;
  for (const WeightShard& shard : loop_.keeper().shards()) accumulated_.push_back(shard.gradient.clone());
  loop_.stopwatch().end_step();
}

void Trainer::add_accumulated(double scale) {
  const std::vector<at::Tensor> kept = std::exchange(accumulated_, {});
  has_accumulated_ = false;
  const std::vector<WeightShard>& shards = loop_.keeper().shards();
  for (std::size_t index = 0; index < shards.size(); ++index) {
    if (scale != 1) shards[index].gradient.mul_(scale);
    if (!kept.empty()) shards[index].gradient.add_(kept[index]);
  }
}

std::vector<Piece> Trainer::accumulated() const {
  std::vector<Piece> pieces;
  for (std::size_t index = 0; index < accumulated_.size(); ++index) {
    const WeightShard& shard = loop_.keeper().shards()[index];
    if (shard.primary) pieces.push_back({kind::kValue, shard.weight, shard.first, accumulated_[index]});
  }
  return pieces;
}

void Trainer::restore_accumulated(const Checkpoint& saved) {
  has_accumulated_ = true;
  const std::vector<Weight>& weights = loop_.program().weights;
  const WeightSource whole = [&](int weight, std::int64_t first, const at::Tensor& into) {
    if (saved.has(kind::kValue, weights[weight].name))
      saved.read(kind::kValue, weights[weight].name, first, into);
  };
  for (const WeightShard& shard : loop_.keeper().shards()) {
    source_of_part(whole, weights, loop_.tensor_rank())(
        shard.weight, shard.first,
        accumulated_.emplace_back(shard.gradient.new_zeros(shard.gradient.sizes())));
  }
}

void Trainer::update(const BeforeUpdate& before_update) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const auto counting = counting_for(loop_);
  const std::size_t last_action = loop_.program().ranks[loop_.transport().rank()].actions.size() - 1;
  const bool with_statistics =
      options_.statistics_every > 0 && (latest_.step - 1) % options_.statistics_every == 0;
  Unreported step{.report = latest_, .loss = loop_.metrics().own_loss()};
  at::Tensor squares;
  if (with_statistics || options_.clip_norm || loop_.program().is_for_gpu()) {
    step.norms = gradient_norms();
    squares = sum_of_squares(step.norms, loop_.device());
  }
  const bool wants_checkpoint = before_update && before_update();
  loop_.metrics().start_collecting(with_statistics ? take_statistics(squares) : at::Tensor());
  {
    const Stopwatch::Lap lap(loop_.stopwatch(), static_cast<int>(last_action), /*is_busy=*/false);
    const at::Tensor sums = sums_of_all_ranks(squares, step.loss, wants_checkpoint);
    step.sums = start_download(sums);
    if (loop_.transport().rank() == 0) step.metrics = start_download(loop_.metrics().collect());
    step.arrival.emplace(loop_.device());
    if (!may_report_late()) await_device(loop_.device());
    const bool is_due = may_report_late() || has_finite_gradients(step);
    is_updating_ = true;
    if (is_due) apply(latest_.step, sums);
  }
  loop_.stopwatch().end_step();
  is_updating_ = false;
  unreported_ = std::move(step);
}

StepReport Trainer::report() {
  const auto counting = counting_for(loop_);
  Unreported step = std::exchange(unreported_, std::nullopt).value();
  if (may_report_late()) {
    if (step.report.step == latest_.step) note_synchronization();
    step.arrival.value().await();
    has_finite_gradients(step);
  }
  step.report.wants_checkpoint = step.sums.const_data_ptr<double>()[kWishesToSave] > 0;
  if (options_.clip_norm) {
    step.report.gradient_norm =
        std::sqrt(step.sums.const_data_ptr<double>()[kSquares]) / step.report.loss_scale.value_or(1);
  }
  if (step.metrics.defined()) add_metrics(step.metrics, loop_.roles().metrics.size(), step.report);
  return step.report;
}

at::Tensor Trainer::sums_of_all_ranks(const at::Tensor& squares, const at::Tensor& loss,
                                      bool wants_checkpoint) const {
  // Finite squares settle it, but finite gradients may have squares that overflow.
  const bool is_faulty = !loop_.program().is_for_gpu() &&
                         !(squares.defined() && std::isfinite(squares.item<double>())) &&
                         !std::ranges::all_of(counted_, all_finite, &WeightShard::gradient);
  const at::Tensor votes = at::tensor({is_faulty ? 1.0 : 0.0, wants_checkpoint ? 1.0 : 0.0}, at::kDouble);
  const at::Tensor sums = at::cat({upload(votes, loop_.device()), loss, squares.defined() ? squares : loss});
  loop_.sum_over_all_ranks(sums);
  loop_.transport().wait_all();
  return sums;
}

bool Trainer::has_finite_gradients(const Unreported& step) {
  const double* sum = step.sums.const_data_ptr<double>();
  if (loop_.program().is_for_gpu() ? std::isfinite(sum[kSquares]) : sum[kFaults] == 0) return true;
  // A loss without labels is NaN, and has gradients of zero. With a finite loss, its scale may be at fault.
  if (scales_loss() && std::isfinite(sum[kLoss]) && loss_scale_.after_overflow()) return false;
  throw NotFinite(step.report.step, first_not_finite_site(step));
}

void Trainer::apply(std::int64_t number, const at::Tensor& sums) {
  constexpr double kAgainstZeroNorm = 1e-6;
  const at::Tensor squares = sums.narrow(0, kSquares, 1);
  const double unscaling = scales_loss() ? 1 / loss_scale_.factor : 1;
  at::Tensor factor = at::full_like(squares, unscaling);
  if (options_.clip_norm)
    factor *= (*options_.clip_norm / ((squares.sqrt() * unscaling) + kAgainstZeroNorm)).clamp_max(1);
  {
    const Stopwatch::Lap lap(loop_.stopwatch(), std::nullopt, /*is_busy=*/true);
    const bool is_for_gpu = loop_.program().is_for_gpu();
    if (is_for_gpu) factor.masked_fill_(~squares.isfinite(), std::numeric_limits<double>::quiet_NaN());
    update_.apply(number - loss_scale_.skipped_steps, options_.schedule.share_at(number),
                  !is_for_gpu && factor.item<double>() == 1 ? at::Tensor() : factor.to(at::kFloat), unused_);
  }
  if (scales_loss()) loss_scale_.after_clean_step();
  loop_.keeper().after_update();
}

std::int64_t Trainer::peak_state_bytes() const { return loop_.keeper().peak_bytes() + update_.state_bytes(); }

std::vector<at::Tensor> Trainer::gradient_norms() const {
  std::map<c10::ScalarType, std::vector<at::Tensor>> by_type;
  for (const WeightShard& shard : counted_) by_type[shard.gradient.scalar_type()].push_back(shard.gradient);
  // The norm of gradients in float16 overflows long before any of them does.
  for (auto& [type, tensors] : by_type) tensors = at::_foreach_norm(tensors, 2, at::toOpMathType(type));
  std::map<c10::ScalarType, std::size_t> taken;
  std::vector<at::Tensor> norms;
  for (const WeightShard& shard : counted_) {
    const c10::ScalarType type = shard.gradient.scalar_type();
    norms.push_back(by_type[type][taken[type]++]);
  }
  return norms;
}

at::Tensor Trainer::take_statistics(const at::Tensor& squares) {
  const double idle_share = 1 - loop_.stopwatch().take_recent().busy_share();
  const auto peak = static_cast<double>(peak_tensor_bytes(loop_.device()));
  std::vector numbers = {squares, upload(at::tensor({idle_share, peak}, at::kDouble), loop_.device())};
  std::int64_t spare = most_experts_;
  for (const Mixture& mixture : mixtures_)
    spare -= numbers.emplace_back(upload(loop_.choices(mixture), loop_.device())).numel();
  return at::constant_pad_nd(at::cat(numbers), {0, spare});
}

NotFiniteSite Trainer::first_not_finite_site(const Unreported& step) const {
  const Program& program = loop_.program();
  std::vector<NotFiniteSite> sites;
  if (loop_.site()) sites.push_back(*loop_.site());
  if (!all_finite(step.loss)) {
    sites.push_back({last_chunk_with(program, Instruction::Opcode::report, loop_.roles().metrics.front()),
                     true, "the loss"});
  }
  for (std::size_t index = 0; index < counted_.size(); ++index) {
    const WeightShard& shard = counted_[index];
    if (all_finite(program.is_for_gpu() ? step.norms[index] : shard.gradient)) continue;
    const std::string& name = program.weights[shard.weight].name;
    sites.push_back({last_chunk_with(program, Instruction::Opcode::accumulate, name), false,
                     fmt::format("the gradient of '{}'", name)});
  }
  if (sites.empty()) return placed(program, {.what = "the norm of all gradients"});
  return placed(program, std::ranges::min(sites, {}, &NotFiniteSite::order));
}

}  // namespace baton
