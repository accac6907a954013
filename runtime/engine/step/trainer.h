#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/step/loss_scale.h"
#include "runtime/engine/step/patience.h"
#include "runtime/engine/step/rank_loop.h"
#include "runtime/engine/step/step_report.h"
#include "runtime/engine/step/update.h"

namespace baton {

/// Takes one rank through whole training steps. The loop must outlive it.
class Trainer {
 public:
  /// Is called between a step's gradients and its update. Returns whether the rank wants a checkpoint of it.
  using BeforeUpdate = std::function<bool()>;

  Trainer(RankLoop& loop, const UpdateOptions& options);

  // A step is these three calls. No rank updates its weights unless all have finite gradients; otherwise all
  // throw NotFinite. So if a rank throws, all keep the weights and the optimizer's state of one step, unless
  // it `is_updating`.
  void compute_gradients(Step step, std::vector<Span>* spans = nullptr);
  void update(const BeforeUpdate& before_update = {});
  StepReport report();
  /// In place of `update`: keeps `scale` times the gradients, for a later update to add.
  void accumulate(double scale);
  /// Before `update`: multiplies the gradients by `scale`, and adds those that were kept.
  void add_accumulated(double scale);
  /// What this rank saves of the gradients that were kept.
  std::vector<Piece> accumulated() const;
  void restore_accumulated(const Checkpoint& saved);
  /// Whether the device decides by itself if it updates. Then `report` may come after the next step's
  /// `compute_gradients`, so that the device has work while the host waits.
  bool may_report_late() const {
    return loop_.program().is_for_gpu() && !scales_loss() && update_.is_fused();
  }
  bool is_updating() const { return is_updating_; }

  Update& optimizer() { return update_; }
  LossScale& loss_scale() { return loss_scale_; }
  Patience& patience() { return patience_; }
  /// The most bytes of parameters, gradients and optimizer state that the rank has held at once.
  std::int64_t peak_state_bytes() const;
  /// The share of the steps' time in which the rank computed. The first step, which warms up, is left out.
  double busy_share() const { return loop_.stopwatch().total().busy_share(); }

 private:
  bool scales_loss() const { return scale_weight_.has_value(); }
  /// The places of what the ranks add up before they update.
  enum Sum : std::uint8_t { kFaults, kWishesToSave, kLoss, kSquares };

  /// A step between its update and its report.
  struct Unreported {
    StepReport report;
    /// On the host once `arrival` is reached. Only rank 0 has the metrics.
    at::Tensor sums;
    at::Tensor metrics;
    std::optional<StreamMark> arrival;
    /// The rank's own, on its device. The next step overwrites the gradients, but not their norms.
    at::Tensor loss;
    std::vector<at::Tensor> norms;
  };

  at::Tensor sums_of_all_ranks(const at::Tensor& squares, const at::Tensor& loss,
                               bool wants_checkpoint) const;
  /// Throws NotFinite, unless only the loss scale is at fault.
  bool has_finite_gradients(const Unreported& step);
  void apply(std::int64_t number, const at::Tensor& sums);
  /// Of each counted gradient.
  std::vector<at::Tensor> gradient_norms() const;
  /// The numbers of RankStatistics.
  at::Tensor take_statistics(const at::Tensor& squares);
  NotFiniteSite first_not_finite_site(const Unreported& step) const;

  RankLoop& loop_;
  UpdateOptions options_;
  Update update_;
  /// One for each of the keeper's shards, or none.
  std::vector<at::Tensor> accumulated_;
  bool has_accumulated_ = false;
  /// The weights that no batch of this update has used.
  std::set<int> unused_;
  /// Those whose gradients this rank counts in the norm.
  std::vector<WeightShard> counted_;
  std::vector<Mixture> mixtures_;
  /// The most experts that the mixtures of any rank have together.
  std::int64_t most_experts_ = 0;
  std::optional<std::size_t> scale_weight_;
  LossScale loss_scale_;
  Patience patience_;
  /// Of the step whose gradients were last computed.
  StepReport latest_;
  std::optional<Unreported> unreported_;
  bool is_updating_ = false;
};

}  // namespace baton
