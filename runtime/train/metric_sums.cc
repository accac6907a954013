#include "runtime/train/metric_sums.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

namespace baton {

void MetricSums::add(const std::map<std::string, at::Tensor>& metrics) {
  for (const auto& [name, part] : metrics) {
    if (!part.defined()) continue;
    at::Tensor& sum = own_[name];
    sum = sum.defined() ? sum.add(part) : part;
  }
}

bool MetricSums::loss_seems_finite() const {
  const auto loss = own_.find(context_.roles.metrics.front());
  return loss == own_.end() || !loss->second.is_cpu() || std::isfinite(loss->second.item<double>());
}

void MetricSums::start_collecting() {
  const Roles& roles = context_.roles;
  Transport& transport = context_.transport;
  if (transport.rank() != 0 && !std::ranges::binary_search(roles.reporters, transport.rank())) return;
  ended_ = at::zeros({std::ssize(roles.metrics)}, at::TensorOptions(at::kDouble).device(context_.device));
  for (const auto& [name, sum] : std::exchange(own_, {})) {
    ended_.select(0, std::ranges::find(roles.metrics, name) - roles.metrics.begin()).copy_(sum.reshape({}));
  }
  if (transport.rank() != 0) return transport.send(0, ended_);
  for (const int reporter : roles.reporters) {
    if (reporter == 0) continue;
    const at::Tensor part = at::empty_like(ended_);
    arrivals_.emplace_back(transport.receive(reporter, part), part);
  }
}

std::vector<double> MetricSums::collect() {
  for (const auto& [receipt, part] : std::exchange(arrivals_, {})) {
    context_.transport.wait(receipt);
    ended_.add_(part);
  }
  const at::Tensor on_host = ended_.cpu();
  return {on_host.const_data_ptr<double>(), on_host.const_data_ptr<double>() + on_host.numel()};
}

}  // namespace baton
