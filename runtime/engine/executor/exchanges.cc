#include "runtime/engine/executor/exchanges.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/engine/transport/transport.h"

namespace baton {
namespace {

using Sizes = std::vector<std::int64_t>;

Sizes rescaled(at::IntArrayRef sizes, std::int64_t axis, std::int64_t from, std::int64_t to) {
  Sizes result = sizes.vec();
  result.at(axis) = result.at(axis) / from * to;
  return result;
}

Sizes part_sizes(const at::Tensor& whole, const Split& split) {
  return rescaled(whole.sizes(), split.axis, split.period(), split.part_period());
}

Sizes stacked(std::int64_t count, Sizes sizes) {
  sizes.insert(sizes.begin(), count);
  return sizes;
}

/// Calls `visit` with a view of `whole` and one of `own` for each chunk that `part` has, without its padding.
void for_each_chunk(const at::Tensor& whole, const at::Tensor& own, const Split& split, int part,
                    const auto& visit) {
  const std::int64_t repeats = whole.size(split.axis) / split.period();
  const at::Tensor whole_periods = whole.unflatten(split.axis, {repeats, split.period()});
  const at::Tensor own_periods = own.unflatten(split.axis, {repeats, split.part_period()});
  std::int64_t in_whole = 0;
  std::int64_t in_part = 0;
  for (const std::int64_t segment : split.segments) {
    const std::int64_t chunk = split.chunk_of(segment);
    const std::int64_t first = std::min(segment, part * chunk);
    const std::int64_t count = std::min(chunk, segment - first);
    visit(whole_periods.narrow(split.axis + 1, in_whole + first, count),
          own_periods.narrow(split.axis + 1, in_part, count));
    in_whole += segment;
    in_part += chunk;
  }
}

void fill_part(const at::Tensor& own, const at::Tensor& whole, const Split& split, int part) {
  if (split.is_padded()) own.zero_();
  for_each_chunk(whole, own, split, part,
                 [](const at::Tensor& from, const at::Tensor& to) { to.copy_(from); });
}

bool has_one_chunk(const at::Tensor& whole, const Split& split) {
  return split.segments.size() == 1 && !split.is_padded() && whole.size(split.axis) == split.period();
}

/// Whether the parts are the shards of the flat whole.
bool lie_end_to_end(const at::Tensor& whole, const Split& split) {
  return has_one_chunk(whole, split) && whole.is_contiguous() &&
         c10::multiply_integers(whole.sizes().slice(0, split.axis)) == 1;
}

/// Of the messages that a change of placement leaves open.
using Receipts = std::vector<Receipt>;

at::Tensor take_part(const at::Tensor& whole, const Split& split, const Peers& peers, Receipts& /*open*/) {
  if (has_one_chunk(whole, split))
    return whole.narrow(split.axis, peers.tensor_rank * split.part_period(), split.part_period());
  const at::Tensor own = at::empty(part_sizes(whole, split), whole.options());
  fill_part(own, whole, split, peers.tensor_rank);
  return own;
}

/// As its bytes say, and dense.
at::Tensor plain(const at::Tensor& tensor) { return tensor.resolve_conj().resolve_neg().contiguous(); }

void gather_into(const at::Tensor& all, const at::Tensor& own, const Peers& peers) {
  if (own.numel() == 0) return;
  for (const Receipt receipt :
       peers.transport->start_all_gather(plain(own).view(-1), all.view(-1), peers.tensor))
    peers.transport->wait(receipt);
  // The other ranks go on only once they have ours, and `own` may be overwritten.
  for (const int peer : peers.tensor) peers.transport->flush(peer);
}

at::Tensor all_gather(const at::Tensor& own, const Split& split, const Peers& peers, Receipts& open) {
  const at::Tensor whole =
      at::empty(rescaled(own.sizes(), split.axis, split.part_period(), split.period()), own.options());
  if (lie_end_to_end(whole, split)) {
    if (peers.transport->works_in_background() && own.numel() > 0) {
      std::ranges::copy(peers.transport->start_all_gather(plain(own).view(-1), whole.view(-1), peers.tensor),
                        std::back_inserter(open));
    } else {
      gather_into(whole, own, peers);
    }
    return whole;
  }
  const at::Tensor all = stack_over_parts(own, peers);
  for (int part = 0; part < split.parts; ++part)
    for_each_chunk(whole, all[part], split, part,
                   [](const at::Tensor& to, const at::Tensor& from) { to.copy_(from); });
  return whole;
}

at::Tensor reduce_scatter(const at::Tensor& term, const Split& split, const Peers& peers, Receipts& open) {
  const at::Tensor sum = at::empty(part_sizes(term, split), term.options());
  at::Tensor all = term;
  if (!lie_end_to_end(term, split)) {
    all = at::empty(stacked(split.parts, sum.sizes().vec()), term.options());
    for (int part = 0; part < split.parts; ++part) fill_part(all[part], term, split, part);
  }
  if (sum.numel() > 0)
    std::ranges::copy(peers.transport->start_reduce_scatter(plain(all).view(-1), sum.view(-1), peers.tensor),
                      std::back_inserter(open));
  return sum;
}

at::Tensor all_reduce(const at::Tensor& term, bool consumes, std::span<const int> members,
                      Transport& transport, Receipts& open) {
  const bool is_own = consumes && term.use_count() == 1 && term.storage().use_count() == 1;
  const at::Tensor sum = is_own ? plain(term) : at::empty(term.sizes(), term.options()).copy_(term);
  if (sum.numel() > 0)
    std::ranges::copy(transport.start_all_reduce(sum.view(-1), members), std::back_inserter(open));
  return sum;
}

}  // namespace

at::Tensor stack_over_parts(const at::Tensor& own, const Peers& peers) {
  const at::Tensor all = at::empty(stacked(std::ssize(peers.tensor), own.sizes().vec()), own.options());
  gather_into(all, own, peers);
  return all;
}

Operation collective_operation(const Instruction& instruction, bool consumes, Context& context) {
  const int operand = instruction.arguments.at(0).value;
  const int result = instruction.results.at(0);
  const Step& step = context.step;
  if (instruction.name == "all_reduce") {
    return [=, &step, over = instruction.over](Frame& frame) {
      const std::vector<int>& members = over == MeshAxis::replica ? step.peers.replicas : step.peers.tensor;
      frame.set(result,
                all_reduce(frame.values[operand], consumes, members, *step.peers.transport, frame.arrivals));
    };
  }
  static const std::map<std::string, decltype(&take_part)> kChanges = {
      {"part", take_part}, {"all_gather", all_gather}, {"reduce_scatter", reduce_scatter}};
  if (!kChanges.contains(instruction.name))
    throw std::runtime_error(fmt::format("there is no collective `{}`", instruction.name));
  return [=, &step, &split = instruction.split, change = kChanges.at(instruction.name)](Frame& frame) {
    frame.set(result, change(frame.values[operand], split, step.peers, frame.arrivals));
  };
}

Operation own_indices_operation(const Instruction& instruction, Context& context) {
  const std::int64_t count = instruction.split.period();
  const std::int64_t chunk = instruction.split.part_period();
  return [=, &context, &instruction,
          message = fmt::format("an index is outside 0 to {}", count - 1)](Frame& frame) {
    const at::Tensor indices = frame.values[instruction.arguments.at(0).value].to(at::kLong);
    const at::Tensor counted = instruction.arguments.size() > 1
                                   ? indices.ne(instruction.arguments[1].integer.fixed)
                                   : at::ones_like(indices, at::kBool);
    at::_assert_async((indices.lt(0) | indices.ge(count)).logical_and_(counted).any().logical_not_(),
                      message);
    const at::Tensor own = indices - (context.step.peers.tensor_rank * chunk);
    frame.set(instruction.results.at(0), own.masked_fill_(own.lt(0) | own.ge(chunk) | ~counted, -1));
  };
}

Operation shard_operation(const Instruction& instruction, Context& context) {
  const auto unit = static_cast<int>(instruction.arguments.at(0).integer.fixed);
  UnitMover* mover = context.weights.mover;
  if (mover == nullptr) throw std::runtime_error("no weights are sharded");
  if (instruction.name == "gather") return [=](Frame&) { mover->gather(unit); };
  if (instruction.name == "release") return [=](Frame&) { mover->release(unit); };
  if (instruction.name != "scatter")
    throw std::runtime_error(fmt::format("there is no move `{}`", instruction.name));
  std::vector<int> weights;
  for (int weight = 0; weight < std::ssize(context.program.weights); ++weight) {
    if (context.program.weights[weight].placement.unit == unit) weights.push_back(weight);
  }
  return [=, &context](Frame&) {
    for (const int weight : weights) {
      mover->open_gradients(weight);
      context.gradients.finish(weight);
      context.gradients.restart(weight);
    }
    mover->scatter(unit);
  };
}

}  // namespace baton
