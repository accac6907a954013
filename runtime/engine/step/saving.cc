#include "runtime/engine/step/saving.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/view_as_complex.h>

#include <ranges>
#include <utility>

#include "runtime/io/safetensors/safetensors.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

constexpr const char* kValidationIsDue = "validation";

/// Calls `visit` with the kind and the flat elements of each moment that the optimizer has for a shard.
void for_each_moment(const Optimizer& optimizer, std::size_t index, const WeightShard& shard,
                     const auto& visit) {
  for (const auto& [kind, moment] :
       {std::pair(StateKind::first_moment, optimizer.first_moments()[index]),
        std::pair(StateKind::second_moment, optimizer.second_moments()[index])}) {
    if (moment.defined()) visit(kind, shard.value.is_complex() ? at::view_as_complex(moment) : moment);
  }
}

}  // namespace

FinishedStep FinishedStep::of(std::int64_t number, RankLoop& loop, Trainer& trainer) {
  FinishedStep step{.number = number, .loss_scale = trainer.loss_scale(), .patience = trainer.patience()};
  // A step gives each buffer a new tensor, unless it is replayed.
  for (const int buffer : loop.saved_buffers()) {
    const at::Tensor& value = loop.keeper().store().values[buffer];
    step.buffers[buffer] = loop.replays_steps() ? value.clone() : value;
  }
  return step;
}

ShardWriter::ShardWriter(RankLoop& loop, Trainer& trainer, WeightSource source, bool only_trained,
                         Listener listener)
    : loop_(loop), trainer_(trainer), source_(std::move(source)), listener_(std::move(listener)) {
  for (const int weight : loop.roles().fixed_weights_of(loop.program(), loop.transport().rank())) {
    fixed_[weight] = fingerprint(weight);
    if (only_trained) leave_out(weight);
  }
}

std::uint64_t ShardWriter::fingerprint(int weight) const {
  return fingerprint_of(source_, weight, loop_.program().weights[weight].whole_type());
}

void ShardWriter::leave_out(int weight) {
  copies_[piece_name(StateKind::fingerprint, 0, loop_.program().weights[weight].name)] =
      at::tensor({static_cast<std::int64_t>(fixed_.extract(weight).mapped())}, at::kLong);
}

bool ShardWriter::leave_out_changed_weights() {
  std::vector<int> changed;
  for (const auto& [weight, first] : fixed_) {
    if (fingerprint(weight) != first) changed.push_back(weight);
  }
  for (const int weight : changed) leave_out(weight);
  return !changed.empty();
}

void ShardWriter::save(const FinishedStep& step, const std::filesystem::path& checkpoint) {
  if (thread_.joinable()) thread_.join();
  copy_state(step);
  thread_ = std::jthread([this, copied = StreamMark(loop_.device()), step = step.number,
                          path = shard_path(checkpoint, loop_.transport().rank())] {
    try {
      copied.await();
      write(path);
      while (leave_out_changed_weights()) write(path);
      listener_.saved(step, ShardFile::of(path));
    } catch (const std::exception& error) {
      listener_.failed(error);
    }
  });
}

void ShardWriter::copy_state(const FinishedStep& step) {
  if (const LossScale& scale = step.loss_scale; loop_.transport().rank() == 0) {
    const Patience& patience = step.patience;
    copies_[piece_name(StateKind::counters, 0, "")] = at::tensor(
        {scale.factor, static_cast<double>(scale.clean_steps), static_cast<double>(scale.skipped_steps),
         patience.best_loss, static_cast<double>(patience.validations_since_best)},
        at::kDouble);
    copies_[piece_name(StateKind::counters, 0, kValidationIsDue)] =
        at::tensor({static_cast<double>(patience.due_in_epoch)}, at::kDouble);
  }
  const auto copy = [&](StateKind kind, int weight, std::int64_t first, const at::Tensor& elements) {
    const Weight& declared = loop_.program().weights[weight];
    at::Tensor& kept = copies_[piece_name(kind, first, declared.name)];
    if (declared.split)
      copies_[piece_name(StateKind::split, 0, declared.name)] = describe_part(declared, loop_.tensor_rank());
    if (!kept.defined())
      kept =
          at::empty(elements.sizes(), at::TensorOptions(elements.dtype()).pinned_memory(!elements.is_cpu()));
    kept.copy_(elements, /*non_blocking=*/true);
  };
  const std::vector<WeightShard>& shards = loop_.keeper().shards();
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const WeightShard& shard = shards[index];
    if (!shard.primary) continue;
    copy(StateKind::value, shard.weight, shard.first, shard.value);
    for_each_moment(trainer_.optimizer(), index, shard, [&](StateKind kind, const at::Tensor& moment) {
      copy(kind, shard.weight, shard.first, moment);
    });
  }
  for (const auto& [buffer, value] : step.buffers) copy(StateKind::value, buffer, 0, value);
}

void ShardWriter::write(const std::filesystem::path& path) {
  std::vector<Weight> weights = loop_.program().weights;
  for (Weight& weight : weights) weight.type = weight.whole_type();
  const auto fixed = std::views::keys(fixed_);
  const auto name_of_value = [&](int index) { return piece_name(StateKind::value, 0, weights[index].name); };
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(copies_.size() + fixed.size());
  for (const auto& [name, copy] : copies_) entries.push_back({name, copy.scalar_type(), copy.sizes().vec()});
  for (const int index : fixed)
    entries.push_back(
        {name_of_value(index), to_torch(weights[index].type.dtype), weights[index].type.sizes(0)});

  std::filesystem::create_directories(path.parent_path());
  SafetensorsWriter file(path, std::move(entries));
  for (const auto& [name, copy] : copies_) file.put(name, 0, copy);
  // A rank may hold only a shard of these, or hold them in lower precision, so they come from where it got
  // them.
  for (const int index : fixed) {
    const TensorType& type = weights[index].type;
    stream_weight(source_, index, type.elements(0), to_torch(type.dtype),
                  std::bind_front(&SafetensorsWriter::put, &file, name_of_value(index)));
  }
  file.commit();
}

void restore_optimizer(RankLoop& loop, Trainer& trainer, const Checkpoint& checkpoint) {
  const at::Tensor counters = at::empty({5}, at::kDouble);
  checkpoint.read(StateKind::counters, "", 0, counters);
  trainer.loss_scale() = {counters[0].item<double>(), counters[1].item<std::int64_t>(),
                          counters[2].item<std::int64_t>()};
  trainer.patience() = {counters[3].item<double>(), counters[4].item<std::int64_t>()};
  if (checkpoint.has(StateKind::counters, kValidationIsDue)) {
    checkpoint.read(StateKind::counters, kValidationIsDue, 0, counters.narrow(0, 0, 1));
    trainer.patience().due_in_epoch = counters[0].item<std::int64_t>();
  }
  const std::vector<WeightShard>& shards = loop.keeper().shards();
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const WeightShard& shard = shards[index];
    for_each_moment(trainer.optimizer(), index, shard, [&](StateKind kind, const at::Tensor& moment) {
      const std::vector<Weight>& weights = loop.program().weights;
      const WeightSource saved = [&](int weight, std::int64_t first, const at::Tensor& into) {
        checkpoint.read(kind, weights[weight].name, first, into);
      };
      source_of_part(saved, weights, loop.tensor_rank())(shard.weight, shard.first, moment);
    });
  }
}

}  // namespace baton
