#include "runtime/transport/collectives.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>

namespace baton {
namespace {

/// The lower rank sends first. With all members taking their peers in ascending order, the pairs then
/// meet in one global order, so that even sends that block cannot deadlock.
Receipt swap_with(Transport& transport, int peer, const at::Tensor& outgoing, const at::Tensor& incoming) {
  if (transport.rank() < peer) transport.send(peer, outgoing);
  const Receipt receipt = transport.receive(peer, incoming);
  if (transport.rank() > peer) transport.send(peer, outgoing);
  return receipt;
}

}  // namespace

at::Tensor shard_of(const at::Tensor& whole, std::span<const int> members, int member) {
  const std::int64_t length = whole.numel() / std::ssize(members);
  return whole.narrow(0, (std::ranges::find(members, member) - members.begin()) * length, length);
}

std::vector<Receipt> start_all_gather(Transport& transport, const at::Tensor& own, const at::Tensor& whole,
                                      std::span<const int> members) {
  std::vector<Receipt> receipts;
  for (const int peer : members) {
    if (peer != transport.rank())
      receipts.push_back(swap_with(transport, peer, own, shard_of(whole, members, peer)));
  }
  return receipts;
}

void reduce_scatter(Transport& transport, const at::Tensor& whole, std::span<const int> members) {
  const at::Tensor own = shard_of(whole, members, transport.rank());
  std::vector<std::pair<Receipt, at::Tensor>> parts;
  for (const int peer : members) {
    if (peer == transport.rank()) continue;
    const at::Tensor part = at::empty_like(own);
    parts.emplace_back(swap_with(transport, peer, shard_of(whole, members, peer), part), part);
  }
  for (const auto& [receipt, part] : parts) {
    transport.wait(receipt);
    own.add_(part);
  }
  for (const auto& [receipt, part] : parts) transport.flush(receipt.peer);
}

}  // namespace baton
