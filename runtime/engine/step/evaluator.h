#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/engine/step/rank_loop.h"
#include "runtime/io/report/event_log.h"

namespace baton {

/// Takes a model forwards through batches, with dropout off and running statistics on. Every rank makes the
/// same calls and gets the same figures. The loop must outlive it.
class Evaluator {
 public:
  /// With `predicts`, it gathers the model's outputs. Rank 0 keeps those of `kept_samples`, which are the
  /// samples of all batches together.
  explicit Evaluator(RankLoop& loop, bool predicts = false, std::int64_t kept_samples = 0);

  /// Returns the outputs for the batch, and as single numbers its metrics.
  std::map<std::string, at::Tensor> evaluate(Step batch);
  /// The loss first, then the model's other scalars, and `accuracy` if it has one classification loss.
  NamedNumbers means() const;
  const std::map<std::string, at::Tensor>& predictions() const { return predictions_; }

 private:
  void average_replicas_buffers();
  std::map<std::string, at::Tensor> gather_predictions(std::int64_t samples);

  RankLoop& loop_;
  std::vector<std::string> names_;
  /// Each batch's metrics, times its weight or its samples.
  std::vector<double> sums_;
  double weight_ = 0;
  std::int64_t samples_ = 0;
  std::map<std::string, TensorType> output_types_;
  std::map<std::string, at::Tensor> predictions_;
};

}  // namespace baton
