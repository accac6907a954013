#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace baton {

/// A failure that is likely to be the result of another rank's.
class PeerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A receive that was started: the `number`-th from `peer`, counting from 1, or the `number`-th collective.
struct Receipt {
  int peer = 0;
  std::int64_t number = 0;

  bool operator==(const Receipt&) const = default;
};

/// One rank's connection to the others, under NCCL's rules: messages have no tags, and those between two
/// ranks match in order. Any call may block until the peer has reached the matching one.
///
/// Tensors are contiguous and not empty, and both ends agree on their type and size. The transport keeps
/// a tensor alive until its message is complete, and the caller must not change it before then.
class Transport {
 public:
  Transport(int rank, int ranks) : rank_(rank), ranks_(ranks) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  virtual void send(int peer, at::Tensor tensor) = 0;
  virtual Receipt receive(int peer, at::Tensor into) = 0;
  virtual void wait(Receipt receipt) = 0;
  /// Completes every send to `peer` that was started.
  virtual void flush(int peer) = 0;
  /// Completes every send, receive and sum that was started.
  virtual void wait_all() = 0;
  /// False where the next send to `peer` would first wait for an earlier one.
  virtual bool has_room(int /*peer*/) const { return true; }
  /// Moves what messages it can without blocking, for a transport that has no thread to do so.
  virtual void poll() {}

  /// Replaces `tensor` with its sum over `members`, which are ascending and include this rank. All of them
  /// get the same bits. By default the sum goes round a ring of sends and receives.
  virtual void all_reduce(const at::Tensor& tensor, std::span<const int> members);

  /// The same, but the sum is complete only once all receipts have been waited for.
  virtual std::vector<Receipt> start_all_reduce(const at::Tensor& tensor, std::span<const int> members) {
    all_reduce(tensor, members);
    return {};
  }
  /// Whether collectives go on while the rank computes, and need nothing but their receipts to end.
  virtual bool works_in_background() const { return false; }

  // In the next three the tensors are flat, and `whole` has an equal shard for each member. By
  // default each pair of members exchanges its shards directly.

  /// Starts filling `whole` with each member's `own`, which may lie in its place already. Wait for all
  /// receipts.
  virtual std::vector<Receipt> start_all_gather(const at::Tensor& own, const at::Tensor& whole,
                                                std::span<const int> members);
  /// Starts setting `sum`, which may be the rank's shard of `whole`, to the sum of all members' versions of
  /// that shard.
  virtual std::vector<Receipt> start_reduce_scatter(const at::Tensor& whole, const at::Tensor& sum,
                                                    std::span<const int> members);
  /// Sends each member its piece of `outgoing`, and fills that of `incoming` with what it sends. `sent` and
  /// `received` are the pieces' lengths, which may be 0.
  virtual void all_to_all(const at::Tensor& outgoing, at::IntArrayRef sent, const at::Tensor& incoming,
                          at::IntArrayRef received, std::span<const int> members);

  /// Every rank's last call, once it knows that all others have had their messages.
  virtual void close() { wait_all(); }

 private:
  int rank_;
  int ranks_;
};

at::Tensor shard_of(const at::Tensor& whole, std::span<const int> members, int member);

}  // namespace baton
