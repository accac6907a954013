#include "runtime/engine/executor/sequence_parts.h"

#include <algorithm>

namespace baton {
namespace {

using at::Tensor;

void await(const auto& receipts, const Peers& peers) {
  for (const Receipt receipt : receipts) peers.transport->wait(receipt);
  // The other ranks go on only once they have ours.
  for (const int peer : peers.context) peers.transport->flush(peer);
}

std::vector<std::int64_t> with_rows(std::int64_t rows, const Tensor& like) {
  std::vector<std::int64_t> sizes = like.sizes().vec();
  sizes[0] = rows;
  return sizes;
}

/// From the rank's rows of this chunk to `most` rows of each rank: those of all chunks so far, and zeros.
Tensor stack_parts(const Tensor& own, std::int64_t most, std::int64_t label, const Microbatch& samples,
                   const Peers& peers) {
  std::vector<Tensor> chunks = {own};
  if (samples.kept) {
    std::vector<Tensor>& kept = samples.kept->values[label];
    // The backward pass may gather them again, in any order.
    kept.resize(std::max<std::size_t>(kept.size(), samples.chunk + 1));
    kept[samples.chunk] = own;
    chunks.assign(kept.begin(), kept.begin() + samples.chunk + 1);
  }
  std::int64_t missing = most;
  for (const Tensor& chunk : chunks) missing -= chunk.size(0);
  chunks.push_back(own.new_zeros(with_rows(missing, own)));
  Tensor padded = at::cat(chunks).contiguous();
  if (peers.context.size() == 1 || most == 0) return padded;
  Tensor all = own.new_empty(with_rows(most * std::ssize(peers.context), own));
  await(peers.transport->start_all_gather(padded.view(-1), all.view(-1), peers.context), peers);
  return all;
}

/// The transpose. The later chunks have run before, and left their gradients for this one.
Tensor sum_parts(const Tensor& all, std::span<const std::int64_t> counts, std::int64_t label,
                 const Microbatch& samples, const Peers& peers) {
  Tensor sum = all;
  if (peers.context.size() > 1 && all.numel() > 0) {
    sum = all.new_empty(with_rows(all.size(0) / std::ssize(peers.context), all));
    await(peers.transport->start_reduce_scatter(all.view(-1), sum.view(-1), peers.context), peers);
  }
  if (!samples.kept) return sum.narrow(0, 0, counts[0]);
  std::vector<Tensor>& kept = samples.kept->gradients[label];
  kept.resize(counts.size());
  for (std::int64_t chunk = 0, first = 0; chunk < std::ssize(counts); first += counts[chunk++]) {
    const Tensor part = sum.narrow(0, first, counts[chunk]);
    kept[chunk] = kept[chunk].defined() ? kept[chunk].add_(part) : part.clone();
  }
  return std::move(kept.back());
}

/// A sum has one term in each part.
Operation sum_operation(int operand, int result, std::int64_t label, bool is_forward, const Step& step) {
  return [=, &step](Frame& frame) {
    const Tensor row = frame.values[operand].unsqueeze(0);
    const std::vector<std::int64_t> counts(frame.samples->chunk + 1, 1);
    const std::int64_t terms = std::ssize(counts) * std::ssize(step.peers.context);
    frame.set(result, is_forward
                          ? stack_parts(row, std::ssize(counts), label, *frame.samples, step.peers).sum(0)
                          : sum_parts(row.expand(with_rows(terms, row)).contiguous(), counts, label,
                                      *frame.samples, step.peers)
                                .squeeze(0));
  };
}

}  // namespace

Operation context_operation(const Instruction& instruction, const Function& function, Context& context) {
  const int operand = instruction.arguments.at(0).value;
  const int result = instruction.results.at(0);
  if (instruction.name == "part") {
    return [=](Frame& frame) {
      const Tensor& gradient = frame.values[operand];
      frame.set(result, frame.samples->reports() ? gradient : at::zeros_like(gradient));
    };
  }
  const std::int64_t label = instruction.arguments.at(1).integer.fixed;
  const bool is_forward = instruction.name != "reduce_scatter";
  const std::vector<Size>& own = function.values.at(is_forward ? operand : result).shape;
  const std::vector<Size>& joined = function.values.at(is_forward ? result : operand).shape;
  if (own == joined) return sum_operation(operand, result, label, is_forward, context.step);
  const std::int64_t axis = std::ranges::mismatch(own, joined).in1 - own.begin();
  const std::vector<Factor> variables = own.at(axis).variables();
  const auto count = std::ranges::find(variables, Factor::Kind::count, &Factor::kind);
  TORCH_CHECK(count != variables.end(), "it moves no tokens");
  // A token may take a run of the axis.
  const Size inner = divided(own[axis], Size::of(*count)).value();
  return [=, variable = count->number, &step = context.step](Frame& frame) {
    const Microbatch& samples = *frame.samples;
    const TokenParts& parts = samples.parts.at(variable);
    const Tensor given = frame.values[operand].movedim(axis, 0);
    const std::int64_t run = inner.at(samples.extent());
    const Tensor rows = given.unflatten(0, {given.size(0) / run, run});
    const Tensor moved =
        is_forward ? stack_parts(rows, parts.most, label, samples, step.peers).index_select(0, parts.order)
                   : sum_parts(rows.new_zeros(with_rows(parts.most * std::ssize(step.peers.context), rows))
                                   .index_copy_(0, parts.order, rows),
                               parts.counts, label, samples, step.peers);
    frame.set(result, moved.flatten(0, 1).movedim(0, axis));
  };
}

}  // namespace baton
