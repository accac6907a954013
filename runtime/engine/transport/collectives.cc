#include <ATen/ops/add.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "runtime/engine/transport/transport.h"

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

std::vector<Receipt> Transport::start_all_gather(const at::Tensor& own, const at::Tensor& whole,
                                                 std::span<const int> members) {
  std::vector<Receipt> receipts;
  for (const int peer : members) {
    if (peer != rank()) receipts.push_back(swap_with(*this, peer, own, shard_of(whole, members, peer)));
  }
  const at::Tensor place = shard_of(whole, members, rank());
  if (place.const_data_ptr() != own.const_data_ptr()) place.copy_(own);
  return receipts;
}

std::vector<Receipt> Transport::start_reduce_scatter(const at::Tensor& whole, const at::Tensor& sum,
                                                     std::span<const int> members) {
  at::Tensor so_far = shard_of(whole, members, rank());
  if (members.size() == 1) sum.copy_(so_far);
  std::vector<std::pair<Receipt, at::Tensor>> parts;
  for (const int peer : members) {
    if (peer == rank()) continue;
    const at::Tensor part = at::empty_like(sum);
    parts.emplace_back(swap_with(*this, peer, shard_of(whole, members, peer), part), part);
  }
  for (const auto& [receipt, part] : parts) {
    wait(receipt);
    at::Tensor result = sum;
    so_far = at::add_out(result, so_far, part);
  }
  for (const auto& [receipt, part] : parts) flush(receipt.peer);
  return {};
}

void Transport::all_to_all(const at::Tensor& outgoing, at::IntArrayRef sent, const at::Tensor& incoming,
                           at::IntArrayRef received, std::span<const int> members) {
  const std::vector<at::Tensor> from = outgoing.split_with_sizes(sent);
  const std::vector<at::Tensor> into = incoming.split_with_sizes(received);
  std::vector<Receipt> receipts;
  for (std::size_t place = 0; place < members.size(); ++place) {
    const int peer = members[place];
    // In the order of `swap_with`.
    if (rank() < peer && sent[place] > 0) send(peer, from[place]);
    if (rank() != peer && received[place] > 0) receipts.push_back(receive(peer, into[place]));
    if (rank() > peer && sent[place] > 0) send(peer, from[place]);
  }
  const auto own = std::ranges::find(members, rank()) - members.begin();
  into[own].copy_(from[own]);
  for (const Receipt receipt : receipts) wait(receipt);
  for (const int peer : members) {
    if (peer != rank()) flush(peer);
  }
}

}  // namespace baton
