#include "runtime/engine/transport/transport.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <optional>

namespace baton {
namespace {

/// What a rank passes on at once. It is still in the cache when it is added, and when it is sent again.
constexpr std::int64_t kPieceBytes = 128 << 10;

/// Sums `whole` round a ring. Each member completes one piece, and then passes it on for the others to copy.
void sum_round_ring(Transport& transport, const at::Tensor& whole, std::span<const int> members) {
  const std::int64_t count = std::ssize(members);
  const std::int64_t place = std::ranges::find(members, transport.rank()) - members.begin();
  const int next = members[(place + 1) % count];
  const int previous = members[(place + count - 1) % count];
  const auto piece = [&](std::int64_t turn) {
    const std::int64_t index = (place + (2 * count) - turn) % count;
    return whole.slice(0, whole.numel() * index / count, whole.numel() * (index + 1) / count);
  };
  for (std::int64_t turn = 0; turn < 2 * (count - 1); ++turn) {
    const bool adding = turn < count - 1;
    const at::Tensor outgoing = piece(turn);
    const at::Tensor target = piece(turn + 1);
    const at::Tensor incoming = adding ? at::empty(target.sizes(), target.options()) : target;
    // If all sent first, a transport whose sends block would never get further.
    if (place != 0 && outgoing.numel() > 0) transport.send(next, outgoing);
    std::optional<Receipt> receipt;
    if (incoming.numel() > 0) receipt = transport.receive(previous, incoming);
    if (place == 0 && outgoing.numel() > 0) transport.send(next, outgoing);
    if (receipt) transport.wait(*receipt);
    if (adding) target.add_(incoming);
  }
}

}  // namespace

void Transport::all_reduce(const at::Tensor& tensor, std::span<const int> members) {
  if (members.size() == 1) return;
  const at::Tensor flat = tensor.view(-1);
  const std::int64_t stride = std::ssize(members) * kPieceBytes / flat.element_size();
  for (std::int64_t first = 0; first < flat.numel(); first += stride) {
    sum_round_ring(*this, flat.slice(0, first, first + stride), members);
  }
  // The caller may change the tensor now, so no piece of it may still be on its way.
  flush(members[(std::ranges::find(members, rank()) - members.begin() + 1) % std::ssize(members)]);
}

}  // namespace baton
