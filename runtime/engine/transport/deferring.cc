#include "runtime/engine/transport/deferring.h"

#include <ATen/ops/empty_like.h>

#include <cstring>
#include <deque>
#include <map>

#include "runtime/engine/transport/activity.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using at::Tensor;
using Receipts = std::vector<Receipt>;

/// A tensor that the transport may still read.
class Lent {
 public:
  explicit Lent(const Tensor& tensor) : tensor_(tensor), copy_(tensor.clone()) {}

  const Tensor& copy() const { return copy_; }
  void check() const {
    TORCH_CHECK(std::memcmp(tensor_.const_data_ptr(), copy_.const_data_ptr(), copy_.nbytes()) == 0,
                "a tensor was changed while it was being sent");
  }

 private:
  Tensor tensor_;
  Tensor copy_;
};

class DeferringTransport final : public Transport {
 public:
  explicit DeferringTransport(std::unique_ptr<Transport> inner)
      : Transport(inner->rank(), inner->ranks()), inner_(std::move(inner)), sends_(ranks()) {}

  void send(int peer, Tensor tensor) override {
    complete_sends(peer, kMostOpenSends - 1);
    inner_->send(peer, sends_[peer].emplace_back(tensor).copy());
  }

  Receipt receive(int peer, Tensor into) override {
    const Tensor result = at::empty_like(into);
    return open(peer, {inner_->receive(peer, result)}, result, into);
  }

  void wait(Receipt receipt) override {
    const auto found = arrivals_.extract(receipt.number);
    if (!found) return;
    const Arrival& arrival = found.mapped();
    for (const Receipt part : arrival.parts) inner_->wait(part);
    if (arrival.source) arrival.source->check();
    std::memcpy(arrival.into.mutable_data_ptr(), arrival.result.const_data_ptr(), arrival.result.nbytes());
  }

  void flush(int peer) override {
    inner_->flush(peer);
    complete_sends(peer, 0);
  }

  void wait_all() override {
    inner_->wait_all();
    while (!arrivals_.empty()) wait({.number = arrivals_.begin()->first});
    for (int peer = 0; peer < ranks(); ++peer) complete_sends(peer, 0);
  }

  Receipts start_all_reduce(const Tensor& tensor, std::span<const int> members) override {
    if (members.size() == 1) return {};
    const Tensor sum = tensor.clone();
    return {open(Activity::kSeveral, inner_->start_all_reduce(sum, members), sum, tensor)};
  }

  Receipts start_all_gather(const Tensor& own, const Tensor& whole, std::span<const int> members) override {
    const Tensor copy = own.clone();
    const Tensor result = at::empty_like(whole);
    const Receipt receipt =
        open(Activity::kSeveral, inner_->start_all_gather(copy, result, members), result, whole);
    // It may lie in `whole`, where NCCL leaves it alone.
    std::memcpy(own.mutable_data_ptr(), copy.const_data_ptr(), copy.nbytes());
    arrivals_.at(receipt.number).source.emplace(own);
    return {receipt};
  }

  Receipts start_reduce_scatter(const Tensor& whole, const Tensor& sum,
                                std::span<const int> members) override {
    const Tensor result = at::empty_like(sum);
    const Receipt receipt =
        open(Activity::kSeveral, inner_->start_reduce_scatter(whole.clone(), result, members), result, sum);
    arrivals_.at(receipt.number).source.emplace(whole);
    return {receipt};
  }

  void all_reduce(const Tensor& tensor, std::span<const int> members) override {
    inner_->all_reduce(tensor, members);
  }
  void all_to_all(const Tensor& outgoing, at::IntArrayRef sent, const Tensor& incoming,
                  at::IntArrayRef received, std::span<const int> members) override {
    inner_->all_to_all(outgoing, sent, incoming, received, members);
  }
  bool has_room(int peer) const override { return inner_->has_room(peer); }
  bool works_in_background() const override { return inner_->works_in_background(); }
  void poll() override { inner_->poll(); }
  void close() override { inner_->close(); }

 private:
  struct Arrival {
    Receipts parts;
    Tensor result;
    Tensor into;
    std::optional<Lent> source;
  };

  Receipt open(int peer, Receipts parts, const Tensor& result, const Tensor& into) {
    constexpr int kNanInAnyType = 0xFF;
    std::memset(into.mutable_data_ptr(), kNanInAnyType, into.nbytes());
    arrivals_.emplace(++opened_, Arrival{std::move(parts), result, into});
    return {peer, opened_};
  }

  void complete_sends(int peer, std::size_t left) {
    for (std::deque<Lent>& open = sends_[peer]; open.size() > left; open.pop_front()) open.front().check();
  }

  std::unique_ptr<Transport> inner_;
  std::vector<std::deque<Lent>> sends_;
  std::map<std::int64_t, Arrival> arrivals_;
  std::int64_t opened_ = 0;
};

}  // namespace

std::unique_ptr<Transport> deferring_transport(std::unique_ptr<Transport> inner) {
  return std::make_unique<DeferringTransport>(std::move(inner));
}

}  // namespace baton
