#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/train/weight_keeper.h"

namespace baton {

/// A step's metrics on their way to rank 0, in the order of Roles::metrics.
class MetricSums {
 public:
  explicit MetricSums(const RankContext& context) : context_(context) {}

  void add(const std::map<std::string, at::Tensor>& metrics);
  /// This rank's part of the loss is finite, or is on a device that would have to be waited for.
  bool loss_seems_finite() const;
  /// Ends the step on every rank, and waits for nothing.
  void start_collecting();
  /// Whether `collect` would wait for other ranks or for the device.
  bool must_wait() const { return !arrivals_.empty() || !context_.device.is_cpu(); }
  /// On rank 0, the sums over all ranks of the step that was last ended.
  std::vector<double> collect();

 private:
  RankContext context_;
  std::map<std::string, at::Tensor> own_;
  at::Tensor ended_;
  std::vector<std::pair<Receipt, at::Tensor>> arrivals_;
};

}  // namespace baton
