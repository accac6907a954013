#pragma once

#include <cstdint>
#include <vector>

#include "runtime/app/training/loader.h"
#include "runtime/engine/step/trainer.h"

namespace baton {

/// What a run does around its steps.
class StepHooks {
 public:
  virtual ~StepHooks() = default;

  /// All ranks must give the same answer.
  virtual bool may_begin(std::int64_t /*step*/) { return true; }
  /// Returns where the step's trace goes, if anywhere.
  virtual std::vector<Span>* before(const Step& /*step*/) { return nullptr; }
  /// As Trainer::BeforeUpdate.
  virtual bool before_update() { return false; }
  /// The update has been started. Returns whether the report must come before the next step begins. Otherwise
  /// it may come just before the next update, while the weights are still this step's.
  virtual bool after_update(std::int64_t /*step*/, const Position& /*position*/) { return true; }
  virtual void after(const StepReport& /*report*/) {}
};

/// Trains from the step after `step` until the batches or the hooks end it.
void train_steps(RankLoop& loop, Trainer& trainer, Loader& loader, std::int64_t step, StepHooks& hooks);

}  // namespace baton
