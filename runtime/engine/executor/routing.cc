#include "runtime/engine/executor/routing.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <numeric>

#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/transport/transport.h"
#include "runtime/program/mixtures.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using at::Tensor;
using Counts = std::vector<std::int64_t>;

// The rows of `traffic`. The first counts the rank's own choices by expert. The second counts its routed
// tokens by the peer that they come from, and then by expert.
constexpr std::int64_t kOwn = 0;
constexpr std::int64_t kRoutedTokens = 1;

std::int64_t group_size(const Peers& peers) { return std::max<std::int64_t>(1, std::ssize(peers.experts)); }

Counts by_peer(const Tensor& counts, const Peers& peers) {
  const Tensor sums = counts.view({group_size(peers), -1}).sum(1);
  return {sums.const_data_ptr<std::int64_t>(), sums.const_data_ptr<std::int64_t>() + sums.numel()};
}

std::int64_t sum_of(const Counts& counts) { return std::reduce(counts.begin(), counts.end()); }

Tensor inverse_of(const Tensor& permutation) {
  return at::empty_like(permutation)
      .scatter_(0, permutation, at::arange(permutation.numel(), permutation.options()));
}

/// Both matrices are dense, and the counts are of their rows.
void exchange(const Tensor& outgoing, Counts sent, const Tensor& incoming, Counts received,
              const Peers& peers) {
  for (Counts* counts : {&sent, &received}) {
    for (std::int64_t& count : *counts) count *= outgoing.size(1);
  }
  peers.transport->all_to_all(outgoing.view(-1), sent, incoming.view(-1), received, peers.experts);
}

/// For each routed token, its place among those that arrive. They come by peer, and are wanted by expert.
Tensor order_by_expert(const Tensor& arriving) {
  const Tensor experts = at::arange(arriving.size(1), at::kLong).repeat(arriving.size(0));
  return experts.repeat_interleave(arriving.flatten()).argsort(/*stable=*/true, 0);
}

/// A stray is a choice past the last expert. It goes nowhere and gets zeros back, if the model has it so.
std::array<Tensor, 4> route(const Tensor& choices, std::int64_t experts, bool drops_strays,
                            Context& context) {
  const Peers& peers = context.step.peers;
  const std::int64_t size = group_size(peers);
  const Tensor flat = choices.flatten().to(at::kLong).clamp_max(experts);
  const Tensor slots = inverse_of(flat.argsort(/*stable=*/true, 0)).view(choices.sizes());
  const Tensor counts = flat.new_zeros({experts + 1}).scatter_add_(0, flat, at::ones_like(flat));
  const Tensor own = counts.narrow(0, 0, experts);
  const std::string stray = fmt::format("a token chose an expert past the last of {}", experts);
  if (context.program.is_for_gpu() && size == 1 && !drops_strays) {
    // All choices stay here, so the host knows how many routed tokens there are.
    at::_assert_async(counts[experts].eq(0), stray);
    return {slots, at::arange(flat.numel(), flat.options()), at::stack({own, own}), own};
  }
  Tensor arriving = own;
  if (size > 1) {
    const Counts each(size, 1);
    exchange(own.view({size, -1}), each, (arriving = at::empty_like(own)).view({size, -1}), each, peers);
  }
  const Tensor traffic = download(at::stack({own, arriving}));
  const OnHost on_host;
  if (!drops_strays && traffic[kOwn].sum().item<std::int64_t>() < flat.numel())
    throw std::out_of_range(stray);
  const Tensor routed = traffic[kRoutedTokens].view({size, -1});
  const Tensor loads = routed.sum(0);
  const Tensor loads_on_device = upload(loads, context.device);
  if (context.program.is_for_gpu()) context.host.remember(loads_on_device, loads);
  return {slots, upload(order_by_expert(routed), context.device), traffic, loads_on_device};
}

struct Routes {
  Routes(const Tensor& own_slots, Tensor own_order, const Tensor& traffic, const Peers& peers)
      : slots(own_slots.contiguous()), order(std::move(own_order)), own({order.numel()}), routed(own) {
    if (group_size(peers) == 1) return;
    own = by_peer(traffic[kOwn], peers);
    routed = by_peer(traffic[kRoutedTokens], peers);
  }

  /// For each token and choice, its place when they are sorted by expert.
  Tensor slots;
  Tensor order;
  Counts own;
  Counts routed;
};

/// `tokens` has one row for each token, or one for each of its choices.
Tensor dispatch(const Tensor& tokens, const Routes& routes, const Peers& peers) {
  Tensor sources = inverse_of(routes.slots.view(-1)).narrow(0, 0, sum_of(routes.own));
  if (tokens.dim() == 2) sources = sources.floor_divide(routes.slots.size(1));
  Tensor sorted = tokens.flatten(0, -2).index_select(0, sources);
  if (group_size(peers) == 1) return sorted;
  const Tensor arrived = sorted.new_empty({sum_of(routes.routed), sorted.size(1)});
  exchange(sorted, routes.own, arrived, routes.routed, peers);
  return arrived.index_select(0, routes.order);
}

Tensor combine(const Tensor& routed, const Routes& routes, bool sums, const Peers& peers) {
  const std::int64_t choices = sum_of(routes.own);
  Tensor sorted = routed;
  if (group_size(peers) > 1) {
    sorted = routed.new_empty({choices, routed.size(1)});
    exchange(routed.index_select(0, inverse_of(routes.order)), routes.routed, sorted, routes.own, peers);
  }
  if (choices < routes.slots.numel())
    sorted = at::constant_pad_nd(sorted, {0, 0, 0, routes.slots.numel() - choices});
  const Tensor by_choice = sorted.index_select(0, routes.slots.view(-1))
                               .view({routes.slots.size(0), routes.slots.size(1), routed.size(1)});
  return sums ? by_choice.sum(1) : by_choice;
}

}  // namespace

Operation routing_operation(const Instruction& instruction, const Function& function, Context& context) {
  const auto operand = [&](Frame& frame, int number) {
    const int value = instruction.arguments.at(number).value;
    if (frame.values[value].defined()) return frame.values[value];
    const TensorType& type = function.values[value];
    std::vector<std::int64_t> sizes = type.sizes(0);
    sizes.at(0) = 0;
    return at::empty(sizes, at::TensorOptions(to_torch(type.dtype)).device(context.device));
  };
  if (instruction.name == kRoute) {
    return [=, &instruction, &context, mixture = mixture_of(instruction, function)](Frame& frame) {
      const std::array results =
          route(operand(frame, 0), mixture.experts, instruction.arguments.at(2).boolean, context);
      frame.samples->count_routed_tokens(mixture.variable, results[1].numel());
      if (context.step.has_backward()) context.choices[mixture.variable].push_back(results[2][kOwn]);
      for (std::size_t index = 0; index < results.size(); ++index)
        frame.set(instruction.results[index], results.at(index));
    };
  }
  return [=, &instruction, &peers = context.step.peers](Frame& frame) {
    const Routes routes(operand(frame, 1), operand(frame, 2), operand(frame, 3), peers);
    frame.set(instruction.results.at(0),
              instruction.name == kDispatch
                  ? dispatch(operand(frame, 0), routes, peers)
                  : combine(operand(frame, 0), routes, instruction.arguments.at(4).boolean, peers));
  };
}

}  // namespace baton
