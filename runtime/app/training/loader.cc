#include "runtime/app/training/loader.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "runtime/base/host/cores.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/io/data/batches.h"
#include "runtime/program/torch_types.h"

namespace baton {

Loader::Loader(std::unique_ptr<BatchSource> source, const RankLoop& loop, Step pattern)
    : source_(std::move(source)),
      program_(loop.program()),
      guards_(program_.guards),
      device_(loop.device()),
      pattern_(std::move(pattern)) {
  const Program& program = program_;
  const int rank = loop.transport().rank();
  for (int input = 0; input < std::ssize(program.inputs); ++input) {
    if (std::ranges::binary_search(loop.roles().readers[input], rank)) read_.push_back(input);
  }
  // The token finder sees all samples, and any of them may then fall to this rank.
  if (program.token_finder && std::ranges::count(program.functions[*program.token_finder].instructions,
                                                 Instruction::Opcode::input, &Instruction::opcode) > 0) {
    for (const Input& input : program.inputs) read_whole_.insert(input.name);
  }
  for (const Action& action : program.ranks[rank].actions) {
    if (action.kind != Action::Kind::call) continue;
    if (action.microbatch >= 0) {
      microbatches_.insert(action.microbatch);
      continue;
    }
    for (const Instruction& instruction : program.functions[action.index].instructions) {
      if (instruction.opcode == Instruction::Opcode::input) read_whole_.insert(instruction.name);
    }
  }
}

std::optional<Step> Loader::next() {
  constexpr int kMostWorkers = 8;
  while (ahead_.size() <= workers_ && !failure_) {
    std::optional<Batch> batch;
    try {
      batch = source_->next();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    if (!batch) break;
    const auto is_slow = [&](int input) { return batch->data->is_slow(program_.inputs[input].name); };
    const bool in_background = std::ranges::any_of(read_, is_slow);
    if (in_background) workers_ = std::clamp(at::get_num_threads(), 2, kMostWorkers);
    const Position position = batch->position;
    ahead_.emplace_back(position, std::async(in_background ? std::launch::async : std::launch::deferred,
                                             [this, in_background, batch = std::move(*batch)] {
                                               // Another rank's cores may be idle while this one's are not.
                                               if (in_background) unpin();
                                               return load(batch);
                                             }));
  }
  if (ahead_.empty() && failure_) std::rethrow_exception(failure_);
  if (ahead_.empty()) return std::nullopt;
  position_ = ahead_.front().first;
  Step step = ahead_.front().second.get();
  ahead_.pop_front();
  if (!device_.is_cpu()) step.inputs_on_host = step.inputs;
  for (const int input : read_) step.inputs[input] = upload(step.inputs[input], device_);
  return step;
}

Step Loader::load(const Batch& batch) const {
  const std::vector<Input>& inputs = program_.inputs;
  Step step = pattern_;
  step.number = batch.step;
  step.samples = std::ssize(batch.samples);
  step.lengths = batch_lengths(*batch.data, inputs, batch.samples);
  guards_.check({step.samples, step.lengths}, inputs, "batch " + std::to_string(batch.step));
  step.tokens = count_tokens(*batch.data, inputs, batch.samples);
  step.inputs.resize(inputs.size());
  for (const int input : read_) step.inputs[input] = load_input(inputs[input], batch, step.lengths);
  for (const Input& input : inputs) {
    if (!input.gated_weights.empty() &&
        !gather_input(*batch.data, input, batch.samples, step.lengths).any().item<bool>())
      step.unused_weights.insert(input.gated_weights.begin(), input.gated_weights.end());
  }
  return step;
}

at::Tensor Loader::load_input(const Input& input, const Batch& batch, IndexSpan lengths) const {
  const auto gather = [&](IndexSpan samples) {
    return gather_input(*batch.data, input, samples, lengths, batch.augmentation_seed);
  };
  if (read_whole_.contains(input.name) || std::ssize(microbatches_) == program_.microbatches)
    return gather(batch.samples);
  const at::Tensor whole =
      at::empty(input.type.sizes({std::ssize(batch.samples), lengths}), to_torch(input.type.dtype));
  for (const int microbatch : microbatches_) {
    const auto [first, count] = program_.samples_of(microbatch, whole.size(0));
    if (count > 0)
      whole.narrow(0, first, count).copy_(gather(IndexSpan(batch.samples).subspan(first, count)));
  }
  return whole;
}

}  // namespace baton
