#include "runtime/engine/step/saving.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <ranges>
#include <utility>

#include "runtime/io/safetensors/safetensors.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

constexpr const char* kValidationIsDue = "validation";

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
    // Decoded, a quantized base would take several times its room.
    if (only_trained || loop.program().weights[weight].quantization) leave_out(weight);
  }
}

std::uint64_t ShardWriter::fingerprint(int weight) const {
  return fingerprint_of(source_, weight, loop_.program().weights[weight].whole_type());
}

void ShardWriter::leave_out(int weight) {
  copies_[piece_name(kind::kFingerprint, 0, loop_.program().weights[weight].name)] =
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

void ShardWriter::wait() {
  if (thread_.joinable()) thread_.join();
}

void ShardWriter::keep_whole(const std::set<int>& weights) {
  for (const int weight : loop_.roles().fixed_weights_of(loop_.program(), loop_.transport().rank())) {
    if (!weights.contains(weight)) continue;
    copies_.erase(piece_name(kind::kFingerprint, 0, loop_.program().weights[weight].name));
    fixed_[weight] = fingerprint(weight);
  }
}

void ShardWriter::save(const FinishedStep& step, const std::filesystem::path& checkpoint) {
  wait();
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
    copies_[piece_name(kind::kCounters, 0, "")] = at::tensor(
        {scale.factor, static_cast<double>(scale.clean_steps), static_cast<double>(scale.skipped_steps),
         patience.best_loss, static_cast<double>(patience.validations_since_best)},
        at::kDouble);
    copies_[piece_name(kind::kCounters, 0, kValidationIsDue)] =
        at::tensor({static_cast<double>(patience.due_in_epoch)}, at::kDouble);
  }
  std::vector<Piece> pieces = trainer_.optimizer().state(step.number - step.loss_scale.skipped_steps);
  for (const WeightShard& shard : loop_.keeper().shards()) {
    if (shard.primary) pieces.push_back({kind::kValue, shard.weight, shard.first, shard.value});
  }
  for (const auto& [buffer, value] : step.buffers) pieces.push_back({kind::kValue, buffer, 0, value});
  // A traced optimizer's state may change its names.
  std::map<std::string, at::Tensor> earlier = std::exchange(state_, {});
  for (const auto& [name, weight, first, elements] : pieces) {
    const Weight& declared = loop_.program().weights[weight];
    if (declared.placement.tensor)
      copies_[piece_name(kind::kSplit, 0, declared.name)] = describe_part(declared, loop_.tensor_rank());
    at::Tensor kept = earlier[piece_name(name, first, declared.name)];
    if (!kept.defined() || kept.sizes() != elements.sizes())
      kept =
          at::empty(elements.sizes(), at::TensorOptions(elements.dtype()).pinned_memory(!elements.is_cpu()));
    state_[piece_name(name, first, declared.name)] = kept.copy_(elements, /*non_blocking=*/true);
  }
}

void ShardWriter::write(const std::filesystem::path& path) {
  std::vector<Weight> weights = loop_.program().weights;
  for (Weight& weight : weights) weight.type = weight.whole_type();
  const auto fixed = std::views::keys(fixed_);
  const auto name_of_value = [&](int index) { return piece_name(kind::kValue, 0, weights[index].name); };
  std::vector<SafetensorsWriter::Entry> entries;
  std::map<std::string, at::Tensor> copies = copies_;
  copies.insert(state_.begin(), state_.end());
  entries.reserve(copies.size() + fixed.size());
  for (const auto& [name, copy] : copies) entries.push_back({name, copy.scalar_type(), copy.sizes().vec()});
  for (const int index : fixed)
    entries.push_back(
        {name_of_value(index), to_torch(weights[index].type.dtype), weights[index].type.sizes(0)});

  std::filesystem::create_directories(path.parent_path());
  SafetensorsWriter file(path, std::move(entries));
  for (const auto& [name, copy] : copies) file.put(name, 0, copy);
  // A rank may hold only a shard of these, or hold them in lower precision, so they come from where it got
  // them.
  for (const int index : fixed) {
    const TensorType& type = weights[index].type;
    stream_weight(source_, index, type.elements(0), to_torch(type.dtype),
                  std::bind_front(&SafetensorsWriter::put, &file, name_of_value(index)));
  }
  file.commit();
}

void restore_counters(Trainer& trainer, const Checkpoint& checkpoint) {
  const at::Tensor counters = at::empty({5}, at::kDouble);
  checkpoint.read(kind::kCounters, "", 0, counters);
  trainer.loss_scale() = {counters[0].item<double>(), counters[1].item<std::int64_t>(),
                          counters[2].item<std::int64_t>()};
  trainer.patience() = {counters[3].item<double>(), counters[4].item<std::int64_t>()};
  if (checkpoint.has(kind::kCounters, kValidationIsDue)) {
    checkpoint.read(kind::kCounters, kValidationIsDue, 0, counters.narrow(0, 0, 1));
    trainer.patience().due_in_epoch = counters[0].item<std::int64_t>();
  }
}

void restore_optimizer(RankLoop& loop, Trainer& trainer, const Checkpoint& checkpoint) {
  restore_counters(trainer, checkpoint);
  const std::int64_t updates = checkpoint.manifest().step - trainer.loss_scale().skipped_steps;
  const Checkpoint nothing;
  for (int weight = 0; weight < std::ssize(loop.program().weights); ++weight) {
    const Weight& declared = loop.program().weights[weight];
    trainer.optimizer().load(weight,
                             checkpoint.fits(declared.name, declared.whole_type()) ? checkpoint : nothing,
                             declared.name, updates);
  }
}

}  // namespace baton
