#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/optim/optimizer.h"
#include "runtime/optim/options.h"
#include "runtime/train/loss_scale.h"
#include "runtime/train/rank_loop.h"

namespace baton {

struct UpdateOptions {
  OptimizerOptions optimizer;
  double learning_rate = 0;
  std::optional<double> clip_norm;
};

/// Is given each step's metrics on rank 0, in the order of Trainer::metric_names.
using MetricsSink = std::function<void(std::int64_t step, std::span<const double> values)>;

/// Takes one rank through whole training steps. The loop must outlive it.
class Trainer {
 public:
  Trainer(RankLoop& loop, const UpdateOptions& options, MetricsSink sink);

  /// Metrics from other ranks reach the sink during the next step, so that no rank waits for them.
  /// Throws NotFinite, after which the rank's weights must not be saved.
  void train(Step step, std::vector<Span>* spans);
  /// Hands the sink what it has not yet had.
  void flush_metrics();
  std::vector<std::string> metric_names() const;

  /// Its values are the keeper's shares, in their order.
  const Optimizer& optimizer() const { return optimizer_; }
  LossScale& loss_scale() { return loss_scale_; }
  /// The most bytes of trained weights, gradients and optimizer state that the rank has held at once.
  std::int64_t peak_state_bytes() const;

 private:
  bool scales_loss() const { return scale_weight_.has_value(); }
  /// All ranks skip it together if the scaled gradients have overflowed.
  void update(std::int64_t number);
  /// Of the whole model's gradients, with the same bits on every rank.
  at::Tensor gradient_norm() const;
  Sighting first_sighting(bool loss_is_finite) const;

  RankLoop& loop_;
  UpdateOptions options_;
  MetricsSink sink_;
  Optimizer optimizer_;
  /// The gradients that this rank counts in the norm.
  std::vector<at::Tensor> counted_;
  std::vector<int> everyone_;
  std::optional<std::size_t> scale_weight_;
  LossScale loss_scale_;
  std::optional<std::int64_t> unreported_step_;
};

}  // namespace baton
