#include "runtime/engine/step/metric_sums.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace baton {

void MetricSums::add(const std::map<std::string, at::Tensor>& metrics) {
  for (const auto& [name, part] : metrics) {
    if (!part.defined()) continue;
    at::Tensor& sum = own_[name];
    sum = sum.defined() ? sum.add(part) : part;
  }
}

at::Tensor MetricSums::own_loss() const {
  const auto loss = own_.find(context_.roles.metrics.front());
  if (loss != own_.end()) return loss->second.reshape({1}).to(at::kDouble);
  return at::zeros({1}, at::TensorOptions(at::kDouble).device(context_.device));
}

at::Tensor MetricSums::take(const std::vector<std::string>& names) {
  const at::Tensor parts =
      at::zeros({std::ssize(names)}, at::TensorOptions(at::kDouble).device(context_.device));
  for (const auto& [name, sum] : std::exchange(own_, {})) {
    parts.select(0, std::ranges::find(names, name) - names.begin()).copy_(sum.reshape({}));
  }
  return parts;
}

void MetricSums::start_collecting(const at::Tensor& extras) {
  Transport& transport = context_.transport;
  const auto has_sample = [&](int rank) {
    return rank == 0 || extras.defined() || std::ranges::binary_search(context_.roles.reporters, rank);
  };
  if (!has_sample(transport.rank())) return;
  const at::Tensor parts = take(context_.roles.metrics);
  samples_ = {extras.defined() ? at::cat({parts, extras}) : parts};
  if (transport.rank() != 0) return transport.send(0, samples_[0]);
  for (int rank = 1; rank < transport.ranks(); ++rank) {
    if (has_sample(rank))
      arrivals_.push_back(transport.receive(rank, samples_.emplace_back(at::empty_like(samples_[0]))));
  }
}

at::Tensor MetricSums::collect() {
  for (const Receipt receipt : std::exchange(arrivals_, {})) context_.transport.wait(receipt);
  return at::stack(samples_);
}

}  // namespace baton
