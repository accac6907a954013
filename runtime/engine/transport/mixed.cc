#include "runtime/engine/transport/mixed.h"

#include <algorithm>
#include <utility>

namespace baton {
namespace {

class MixedTransport final : public Transport {
 public:
  MixedTransport(std::unique_ptr<Transport> near, std::unique_ptr<Transport> far, std::vector<int> hosts)
      : Transport(far->rank(), far->ranks()),
        near_(std::move(near)),
        far_(std::move(far)),
        hosts_(std::move(hosts)) {}

  void send(int peer, at::Tensor tensor) override {
    if (is_near(peer)) return near_->send(peer, std::move(tensor));
    (far_->has_room(peer) ? *far_ : far_for_blocking()).send(peer, std::move(tensor));
  }
  Receipt receive(int peer, at::Tensor into) override {
    return (is_near(peer) ? near_ : far_)->receive(peer, std::move(into));
  }
  void wait(Receipt receipt) override { (is_near(receipt.peer) ? *near_ : far_for_blocking()).wait(receipt); }
  void flush(int peer) override { (is_near(peer) ? *near_ : far_for_blocking()).flush(peer); }
  void wait_all() override { far_for_blocking().wait_all(); }
  void poll() override { near_->poll(); }
  void close() override { far_for_blocking().close(); }

  void all_reduce(const at::Tensor& tensor, std::span<const int> members) override {
    const bool near = std::ranges::all_of(members, [&](int member) { return is_near(member); });
    (near ? *near_ : far_for_blocking()).all_reduce(tensor, members);
  }

 private:
  bool is_near(int peer) const { return hosts_[peer] == hosts_[rank()]; }

  /// Nothing serves the near messages during a far wait, so they are completed first. That cannot
  /// deadlock, since a program must end even if each of them had blocked when it was started.
  Transport& far_for_blocking() {
    near_->wait_all();
    return *far_;
  }

  std::unique_ptr<Transport> near_;
  std::unique_ptr<Transport> far_;
  std::vector<int> hosts_;
};

}  // namespace

std::unique_ptr<Transport> mixed_transport(std::unique_ptr<Transport> near, std::unique_ptr<Transport> far,
                                           std::vector<int> hosts) {
  return std::make_unique<MixedTransport>(std::move(near), std::move(far), std::move(hosts));
}

}  // namespace baton
