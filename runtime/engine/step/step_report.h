#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace baton {

struct RankStatistics {
  /// Of the gradients that the rank counts in the norm.
  double gradient_squares = 0;
  /// Since the last statistics.
  double idle_share = 0;
  double peak_tensor_bytes = 0;
  /// How often its tokens chose each expert of each of its mixtures, and then zeros.
  std::vector<double> choices;
};

struct StepReport {
  std::int64_t step = 0;
  double learning_rate = 0;
  std::optional<double> loss_scale;
  /// Before clipping, and only with it.
  std::optional<double> gradient_norm;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
  /// Whether any rank has asked for a checkpoint of this step.
  bool wants_checkpoint = false;
  /// Only on rank 0. In the order of Roles::metrics.
  std::vector<double> metrics;
  /// Only on rank 0. By rank, and empty in the steps that take no statistics.
  std::vector<RankStatistics> ranks;
};

}  // namespace baton
