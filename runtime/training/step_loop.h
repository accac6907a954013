#pragma once

#include <cstdint>
#include <vector>

#include "runtime/train/trainer.h"
#include "runtime/training/loader.h"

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
  virtual void after(const StepReport& /*report*/, const Position& /*position*/) {}
};

/// Trains from the step after `step` until the batches or the hooks end it.
void train_steps(RankLoop& loop, Trainer& trainer, Loader& loader, std::int64_t step, StepHooks& hooks);

}  // namespace baton
