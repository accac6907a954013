#include "runtime/training/loader.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "runtime/data/batches.h"
#include "runtime/host/cores.h"
#include "runtime/program/torch_types.h"

namespace baton {

Loader::Loader(const Job& job, const Dataset& data, const RankLoop& loop,
               std::function<std::optional<BatchRequest>()> requests)
    : job_(job), data_(data), device_(loop.device()), requests_(std::move(requests)) {
  constexpr int kMostWorkers = 8;
  const Program& program = job.program();
  const int rank = loop.transport().rank();
  for (int input = 0; input < std::ssize(program.inputs); ++input) {
    if (!std::ranges::binary_search(loop.roles().readers[input], rank)) continue;
    read_.push_back(input);
    if (data.is_slow(program.inputs[input].name))
      workers_ = std::clamp(at::get_num_threads(), 2, kMostWorkers);
  }
  // The survey sees all rows, and any of them may then fall to this rank.
  if (program.survey && std::ranges::count(program.functions[*program.survey].instructions,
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
  while (ahead_.size() <= workers_) {
    std::optional<BatchRequest> request = requests_();
    if (!request) break;
    ahead_.push_back(std::async(workers_ == 0 ? std::launch::deferred : std::launch::async,
                                [this, request = std::move(*request)] {
                                  // Another rank's cores may be idle while this one's are not.
                                  if (workers_ > 0) unpin();
                                  return load(request);
                                }));
  }
  if (ahead_.empty()) return std::nullopt;
  Step step = ahead_.front().get();
  ahead_.pop_front();
  for (const int input : read_) {
    if (!device_.is_cpu())
      step.inputs[input] = step.inputs[input].pin_memory().to(device_, /*non_blocking=*/true);
  }
  return step;
}

Step Loader::load(const BatchRequest& request) const {
  const std::vector<Input>& inputs = job_.program().inputs;
  Step step{.number = request.step,
            .seed = job_.options.seed,
            .rows = std::ssize(request.rows),
            .inputs = std::vector<at::Tensor>(inputs.size()),
            .lengths = batch_lengths(data_, inputs, request.rows),
            .tokens = count_tokens(data_, inputs, request.rows),
            .use_generated_kernels = !job_.options.no_codegen};
  for (const int input : read_) step.inputs[input] = load_input(inputs[input], request, step.lengths);
  return step;
}

at::Tensor Loader::load_input(const Input& input, const BatchRequest& request, Rows lengths) const {
  const Program& program = job_.program();
  const auto gather = [&](Rows rows) {
    return gather_input(data_, input, rows, lengths, request.augmentation_seed);
  };
  if (read_whole_.contains(input.name) || std::ssize(microbatches_) == program.microbatches)
    return gather(request.rows);
  const at::Tensor batch =
      at::empty(input.type.sizes({std::ssize(request.rows), lengths}), to_torch(input.type.dtype));
  for (const int microbatch : microbatches_) {
    const auto [first, count] = program.rows_of(microbatch, batch.size(0));
    if (count > 0) batch.narrow(0, first, count).copy_(gather(Rows(request.rows).subspan(first, count)));
  }
  return batch;
}

}  // namespace baton
