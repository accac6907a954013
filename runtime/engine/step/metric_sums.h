#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/engine/step/weight_keeper.h"

namespace baton {

/// A step's metrics on their way to rank 0, in the order of Roles::metrics.
class MetricSums {
 public:
  explicit MetricSums(const RankContext& context) : context_(context) {}

  void add(const std::map<std::string, at::Tensor>& metrics);
  /// This rank's part of the loss, as one double on its device.
  at::Tensor own_loss() const;
  /// This rank's part of each, as doubles on its device. All sums then start again.
  at::Tensor take(const std::vector<std::string>& names);

  /// Ends the step on every rank, and waits for nothing. All ranks or none give `extras`: doubles, equally
  /// many.
  void start_collecting(const at::Tensor& extras = {});
  /// On rank 0, for the step that was last ended: a sample of metrics and extras from each rank that has any.
  at::Tensor collect();

 private:
  RankContext context_;
  std::map<std::string, at::Tensor> own_;
  std::vector<at::Tensor> samples_;
  std::vector<Receipt> arrivals_;
};

}  // namespace baton
