#pragma once

#include <memory>

#include "runtime/app/job/job.h"
#include "runtime/engine/step/rank_loop.h"

namespace baton {

/// A rank of the job's program for evaluation, with a copy of the weights. Every rank makes one at the same
/// time. The job and the transport must outlive it.
class EvalLoop {
 public:
  /// `source` gives the weights of the training program.
  EvalLoop(const Job& job, Transport& transport, c10::Device device, const WeightSource& source);

  /// With the weights that `training` has now. They pass through a file in `--out`, since the two programs
  /// may place them differently.
  static std::unique_ptr<EvalLoop> beside(RankLoop& training, const Job& job, const WeightSource& source);

  RankLoop& loop() { return loop_; }

 private:
  Program program_;
  RankLoop loop_;
};

}  // namespace baton
