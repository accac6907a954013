#include "runtime/engine/step/rank_loop.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>
#include <utility>

#include "runtime/engine/step/sharded_weights.h"
#include "runtime/program/forward_passes.h"
#include "runtime/program/torch_types.h"

namespace baton {

namespace {

Program with_held_types(Program program) {
  for (Weight& weight : program.weights) weight.type = weight.held_type();
  return program;
}

bool sums_over_replicas(const Program& program, const std::vector<Action>& actions) {
  return std::ranges::any_of(actions, [&](const Action& action) {
    return action.kind == Action::Kind::call &&
           std::ranges::count(program.functions[action.index].instructions, MeshAxis::replica,
                              &Instruction::over) > 0;
  });
}

}  // namespace

RankLoop::RankLoop(const Program& program, Transport& transport, c10::Device device,
                   const WeightSource& source, bool replays)
    : roles_(program, transport.rank()),
      as_held_(program.tensor_parallel() * program.expert_parallel() > 1
                   ? std::optional(with_held_types(program))
                   : std::nullopt),
      program_(as_held_ ? *as_held_ : program),
      stopwatch_(device),
      recorder_(replays ? std::make_unique<Recorder>(transport, stopwatch_, device) : nullptr),
      transport_(recorder_ ? *recorder_ : transport),
      device_(device),
      actions_(program_.ranks.at(transport.rank()).actions),
      plan_(program_, transport.rank()),
      assigner_(program_, transport.rank(), device),
      totals_(terms_of(program_, Instruction::Opcode::total)),
      gathered_(terms_of(program_, Instruction::Opcode::gather)),
      gathers_first_(gathers_in_first_pass(program_)),
      metrics_({program_, roles_, transport_, device}),
      cells_(plan_.cells),
      filled_forwards_(program_.slots.size()),
      tensor_peers_(program_.ranks_along(MeshAxis::tensor, transport.rank())),
      experts_(program_.ranks_along(MeshAxis::expert, transport.rank())),
      context_peers_(program_.ranks_along(MeshAxis::context, transport.rank())),
      replicas_(program_.ranks_along(
          sums_over_replicas(program_, actions_) ? MeshAxis::replica : MeshAxis::none, transport.rank())) {
  for (const Function& function : program_.functions) {
    for (const Binding result : function.results)
      filled_forwards_[result.slot] = function.phase <= Phase::forward;
  }
  for (int index = 0; index < std::ssize(actions_); ++index) {
    if (actions_[index].kind == Action::Kind::call &&
        program_.functions[actions_[index].index].is_whole_region())
      whole_region_ = index;
  }
  const RankContext context{program_, roles_, transport_, device};
  const WeightSource own = held_part_of(source);
  keeper_ =
      program.shard == Sharding::none ? keep_whole_weights(context, own) : keep_sharded_weights(context, own);
  executor_ = std::make_unique<Executor>(program_, transport.rank(), keeper_->store(), device);
  if (recorder_) replays_.emplace(*recorder_, *keeper_, written_buffers());
}

std::map<std::string, RankLoop::Term> RankLoop::terms_of(const Program& program, Instruction::Opcode opcode) {
  std::map<std::string, Term> terms;
  for (const Function& function : program.functions) {
    for (const Instruction& each : function.instructions) {
      if (each.opcode != opcode) continue;
      terms[each.name] = {function.values[each.arguments[0].value],
                          opcode == Instruction::Opcode::total || each.arguments.size() > 1};
    }
  }
  return terms;
}

WeightSource RankLoop::held_part_of(const WeightSource& source) const {
  return [context = RankContext{program_, roles_, transport_, device_},
          of_part = source_of_part(source, program_.weights, tensor_rank())](int weight, std::int64_t first,
                                                                             const at::Tensor& into) {
    of_part(weight, context.first_held(weight) + first, into);
  };
}

void RankLoop::compute_gradients(Step step) {
  add_totals(step);
  if (gathers_first_) run_first_pass(step);
  step.has_gathered = gathers_first_;
  // A trace needs the single actions.
  const bool repeats = replays_ && step.samples == program_.batch_size && !stopwatch_.is_tracing();
  if (repeats) replays_->place_inputs(step.inputs);
  begin(std::move(step));
  const auto work = [this] {
    run_actions();
    share_buffers_with_idle_replicas();
    transport_.poll();
    const Stopwatch::Lap until_summed(stopwatch_, static_cast<int>(actions_.size()) - 1, /*is_busy=*/false);
    {
      const Stopwatch::Lap lap(stopwatch_, std::nullopt, /*is_busy=*/true);
      keeper_->finish_gradients(*executor_);
    }
    transport_.wait_all();
    return executor_->metrics();
  };
  metrics_.add(repeats ? replays_->run(work) : work());
}

void RankLoop::run_forward(Step step) {
  step.training = false;
  add_totals(step);
  run_forward_actions(std::move(step));
  if (whole_region_ >= 0) call(whole_region_, assignment_.whole);
  metrics_.add(executor_->metrics());
}

void RankLoop::add_totals(Step& step) {
  if (totals_.empty() || program_.microbatches == program_.sequence_parts()) return;
  run_first_pass(step);
  step.totals = join_terms(totals_);
}

void RankLoop::run_first_pass(Step step) {
  step.is_first_pass = true;
  run_forward_actions(std::move(step));
}

std::map<std::string, at::Tensor> RankLoop::join_terms(const std::map<std::string, Term>& terms) {
  std::map<std::string, at::Tensor> values = executor_->take_terms();
  for (const auto& [name, term] : terms) {
    const c10::ScalarType dtype = to_torch(term.type.dtype);
    at::Tensor& value = values[name];
    if (!value.defined()) {
      value =
          at::zeros(term.type.sizes(assignment_.whole.extent()),
                    at::device(device_).dtype(term.is_sum ? c10::promoteTypes(dtype, at::kDouble) : dtype));
    }
    // One rank has each sample and the others have zeros, so bytes add up whatever their type.
    if (value.numel() > 0) sum_over_all_ranks(value.view(-1).view(term.is_sum ? at::kDouble : at::kByte));
    value = value.to(dtype);
  }
  return values;
}

void RankLoop::run_forward_actions(Step step) {
  begin(std::move(step));
  run_actions();
  transport_.wait_all();
}

void RankLoop::sum_over_all_ranks(const at::Tensor& tensor) const {
  std::vector<int> everyone(transport_.ranks());
  std::iota(everyone.begin(), everyone.end(), 0);
  transport_.all_reduce(tensor, everyone);
}

/// Where only the forward pass runs, or a part of it, the other messages have none.
const Microbatch& RankLoop::samples_of(const Action& action) const {
  static const Microbatch none;
  if (action.kind == Action::Kind::send || action.kind == Action::Kind::receive) {
    if (filled_forwards_[action.index] ? executor_->skips(action.index) : !step_.has_backward()) return none;
  }
  return action.microbatch < 0 ? assignment_.whole : assignment_.microbatches[action.microbatch];
}

void RankLoop::begin(Step step) {
  step_ = std::move(step);
  not_finite_site_.reset();
  step_.peers = {.transport = &transport_,
                 .tensor_rank = tensor_rank(),
                 .tensor = tensor_peers_,
                 .experts = experts_,
                 .context = context_peers_};
  // Replicas that take statistics together have one micro-batch each.
  std::ranges::copy_if(replicas_, std::back_inserter(step_.peers.replicas), [&](int rank) {
    return program_.samples_of(program_.ranks[rank].replica, step_.samples).count > 0;
  });
  executor_->begin_step(step_);
  assignment_ = assigner_.assign(step_, *executor_);
}

void RankLoop::run_actions() {
  last_started_sum_ = -1;
  for (int index = 0; index < std::ssize(actions_); ++index) {
    const Action& action = actions_[index];
    const Microbatch& samples = samples_of(action);
    if (action.kind == Action::Kind::all_reduce) {
      const Stopwatch::Lap lap(stopwatch_, traced(index), /*is_busy=*/false);
      if (step_.has_backward() && index > last_started_sum_) keeper_->at_all_reduce(index, *executor_);
    } else if (action.kind == Action::Kind::call) {
      if (index != whole_region_ || step_.has_backward()) call(index, samples);
      if (plan_.actions[index].is_last_call) assignment_.microbatches[action.microbatch].kept.reset();
    } else if (samples.count == 0) {
      skip(index);
    } else if (action.kind == Action::Kind::send) {
      send(index, samples);
    } else if (action.kind == Action::Kind::receive) {
      receive(index, samples);
    }
  }
  executor_->end_step();
}

void RankLoop::share_buffers_with_idle_replicas() {
  for (const int idle : std::span(replicas_).subspan(std::max<std::size_t>(1, step_.peers.replicas.size()))) {
    for (const int buffer : written_buffers()) {
      at::Tensor& value = keeper_->store().values[buffer];
      if (value.numel() == 0) continue;
      if (transport_.rank() == replicas_.front()) transport_.send(idle, value);
      if (transport_.rank() == idle)
        transport_.receive(replicas_.front(), value = value.new_empty(value.sizes()));
    }
  }
}

std::vector<int> RankLoop::written_buffers() const {
  std::vector<int> buffers;
  for (int weight = 0; weight < std::ssize(roles_.writers); ++weight) {
    if (std::ranges::binary_search(roles_.writers[weight], transport_.rank())) buffers.push_back(weight);
  }
  return buffers;
}

at::Tensor RankLoop::take(CellAccess read) {
  Cell& cell = cells_[read.cell];
  if (cell.arrival) {
    const Stopwatch::Lap lap(stopwatch_, traced(cell.action), /*is_busy=*/false);
    transport_.wait(*cell.arrival);
    cell.arrival.reset();
  }
  return read.needed_later ? cell.tensor : std::move(cell.tensor);
}

std::function<void(int)> RankLoop::starter_of_sums(int call) {
  const PlannedAction& planned = plan_.actions[call];
  if (planned.early_sums == 0 || !step_.has_backward() || !transport_.works_in_background()) return {};
  last_started_sum_ = call;
  return [this, last = call + planned.early_sums,
          open = std::set(planned.completes.begin(), planned.completes.end())](int weight) mutable {
    open.erase(weight);
    const auto is_open = [&](int each) { return open.contains(each); };
    while (last_started_sum_ < last && std::ranges::none_of(actions_[last_started_sum_ + 1].weights, is_open))
      keeper_->at_all_reduce(++last_started_sum_, *executor_);
  };
}

void RankLoop::call(int index, const Microbatch& samples) {
  if (!step_.has_backward() && program_.functions[actions_[index].index].phase > Phase::forward)
    return skip(index);
  const PlannedAction& planned = plan_.actions[index];
  std::vector<at::Tensor> arguments;
  arguments.reserve(planned.reads.size());
  for (const CellAccess read : planned.reads) arguments.push_back(take(read));
  transport_.poll();
  if (index == whole_region_) {
    const Stopwatch::Lap waiting(stopwatch_, std::nullopt, /*is_busy=*/false);
    executor_->set_gathered(join_terms(gathered_));
  }

  const Stopwatch::Lap lap(stopwatch_, traced(index), /*is_busy=*/true);
  std::vector<at::Tensor> results =
      samples.count > 0
          ? executor_->call(actions_[index].index, samples, std::move(arguments), starter_of_sums(index))
          : executor_->call_without_samples(actions_[index].index, samples, std::move(arguments));
  // Parts that were kept for one large matmul take their time here, where the schedule has room for it.
  if (!planned.completes.empty() && samples.count > 0) executor_->finish_gradients(planned.completes);
  for (std::size_t result = 0; result < results.size(); ++result) {
    const CellAccess write = planned.writes[result];
    if (write.needed_later) cells_[write.cell] = {.tensor = std::move(results[result]), .action = index};
  }
}

void RankLoop::send(int index, const Microbatch& samples) {
  const Action& action = actions_[index];
  const Slot& slot = program_.slots[action.index];
  const at::Tensor tensor = take(plan_.actions[index].reads[0]);
  // Messages carry no sizes, so a wrong one would silently shift all that follow.
  if (tensor.scalar_type() != to_torch(slot.type.dtype) ||
      tensor.numel() != slot.type.elements(extent_of(slot, samples))) {
    throw std::logic_error(fmt::format("slot {} holds a {}[{}], but the program says {} with n = {}",
                                       action.index, c10::toString(tensor.scalar_type()),
                                       fmt::join(tensor.sizes(), ","), to_string(slot.type),
                                       extent_of(slot, samples).samples));
  }
  if (tensor.numel() == 0) return;
  const Stopwatch::Lap lap(stopwatch_, traced(index), /*is_busy=*/false);
  const bool lazy = tensor.is_conj() || tensor.is_neg();
  const at::Tensor message = (lazy ? tensor.resolve_conj().resolve_neg() : tensor).contiguous();
  transport_.send(action.peer, message);
  look_for_infinities(cells_[plan_.actions[index].reads[0].cell], message);
}

void RankLoop::receive(int index, const Microbatch& samples) {
  const Action& action = actions_[index];
  const Slot& slot = program_.slots[action.index];
  Cell cell{.tensor = at::empty(slot.type.sizes(extent_of(slot, samples)),
                                at::TensorOptions(to_torch(slot.type.dtype)).device(device_)),
            .action = index};
  if (cell.tensor.numel() > 0) cell.arrival = transport_.receive(action.peer, cell.tensor);
  const CellAccess write = plan_.actions[index].writes[0];
  if (write.needed_later) cells_[write.cell] = std::move(cell);
}

void RankLoop::look_for_infinities(const Cell& cell, const at::Tensor& message) {
  const Action& maker = actions_[cell.action];
  if (maker.kind != Action::Kind::call || program_.is_for_gpu() || all_finite(message)) return;
  const Function& function = program_.functions[maker.index];
  const bool forward = function.phase <= Phase::forward;
  const NotFiniteSite seen{function.chunk, forward,
                           forward ? "the results of its forward pass" : "the gradients of its inputs"};
  if (!not_finite_site_ || seen.order() < not_finite_site_->order()) not_finite_site_ = seen;
}

void RankLoop::skip(int index) {
  for (const CellAccess read : plan_.actions[index].reads) {
    if (!read.needed_later) cells_[read.cell] = {};
  }
}

}  // namespace baton
