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
  /// This rank's part of each, as doubles on its device. All sums then start again.
  at::Tensor take(const std::vector<std::string>& names);

  /// Ends the step on every rank, and waits for nothing. All ranks or none give `extras`: doubles, equally
  /// many.
  void start_collecting(const at::Tensor& extras = {});
  /// Whether `collect` would wait for other ranks.
  bool must_wait() const { return !arrivals_.empty(); }
  /// On rank 0, for the step that was last ended: a row of metrics and extras from each rank that has any.
  at::Tensor collect();

 private:
  RankContext context_;
  std::map<std::string, at::Tensor> own_;
  std::vector<at::Tensor> rows_;
  std::vector<Receipt> arrivals_;
};

}  // namespace baton
