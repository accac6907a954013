#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/optim/optimizer.h"
#include "runtime/train/loss_scale.h"
#include "runtime/train/patience.h"
#include "runtime/train/rank_loop.h"
#include "runtime/train/step_report.h"

namespace baton {

/// Takes one rank through whole training steps. The loop must outlive it.
class Trainer {
 public:
  /// Is called between a step's gradients and its update. Returns whether the rank wants a checkpoint of it.
  using BeforeUpdate = std::function<bool()>;

  Trainer(RankLoop& loop, const UpdateOptions& options);

  /// No rank updates its weights until all have finite gradients; otherwise all throw NotFinite. So if a rank
  /// throws, all keep the weights and the optimizer's state of one step, unless it `is_updating`.
  StepReport train(Step step, std::vector<Span>* spans = nullptr, const BeforeUpdate& before_update = {});
  bool is_updating() const { return is_updating_; }

  /// Its values are the keeper's shares, in their order.
  const Optimizer& optimizer() const { return optimizer_; }
  LossScale& loss_scale() { return loss_scale_; }
  Patience& patience() { return patience_; }
  /// The most bytes of parameters, gradients and optimizer state that the rank has held at once.
  std::int64_t peak_state_bytes() const;
  /// The share of the steps' time in which the rank computed. The first step, which warms up, is left out.
  double busy_share() const { return loop_.stopwatch().total().busy_share(); }

 private:
  bool scales_loss() const { return scale_weight_.has_value(); }
  /// What the ranks find out together before they update.
  struct Consensus {
    /// Of the gradients as they are, with the loss scale in them. Only where clipping needs it.
    double norm = 0;
    bool gradients_are_finite = true;
    bool loss_is_finite = true;
    bool wants_checkpoint = false;
  };

  Consensus agree(const at::Tensor& squares, const at::Tensor& loss, bool wants_checkpoint) const;
  /// All ranks skip it together if the scaled gradients have overflowed.
  void update(std::int64_t number, const Consensus& consensus);
  void receive_metrics(StepReport& report);
  /// One double: this rank's part of the square of the gradients' norm.
  at::Tensor gradient_squares() const;
  /// The numbers of RankStatistics.
  at::Tensor take_statistics(const at::Tensor& squares);
  Sighting first_sighting(bool loss_is_finite) const;

  RankLoop& loop_;
  UpdateOptions options_;
  Optimizer optimizer_;
  /// The gradients that this rank counts in the norm.
  std::vector<at::Tensor> counted_;
  std::vector<Mixture> mixtures_;
  /// The most experts that the mixtures of any rank have together.
  std::int64_t most_experts_ = 0;
  std::optional<std::size_t> scale_weight_;
  LossScale loss_scale_;
  Patience patience_;
  bool is_updating_ = false;
};

}  // namespace baton
