#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine/optim/groups.h"
#include "runtime/engine/optim/learning_schedule.h"

namespace baton {

enum class OptimizerKind : std::uint8_t { sgd, adam, adamw, muon, adafactor };

std::optional<OptimizerKind> optimizer_named(std::string_view name);

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::sgd;
  double momentum = 0;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// With `muon`, that of the hidden matrices. The other weights are AdamW's.
  double muon_weight_decay = 0;
};

/// How each step's gradients change the weights.
struct UpdateOptions {
  OptimizerOptions optimizer;
  double learning_rate = 0;
  LearningSchedule schedule;
  std::optional<double> clip_norm;
  /// A later one wins over an earlier one.
  std::vector<ParameterGroup> groups;
  /// The steps between two that report statistics; 0 for none.
  std::int64_t statistics_every = 0;
  /// A `torch.optim.Optimizer` as JSON, in place of `optimizer`, `learning_rate` and `groups`.
  std::string traced;
};

}  // namespace baton
