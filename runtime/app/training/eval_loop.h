#pragma once

#include <memory>

#include "runtime/app/training/rank_state.h"

namespace baton {

/// A rank of the job's program for evaluation, with a copy of the weights. Every rank makes one at the same
/// time. The job and the transport must outlive it.
class EvalLoop {
 public:
  /// `source` gives the weights of the training program.
  EvalLoop(const Job& job, Transport& transport, c10::Device device, const WeightSource& source);

  /// For `job`, with the weights that `state` has now under the same names. They pass through a file in
  /// `folder`, since the two programs may place them differently.
  static std::unique_ptr<EvalLoop> beside(RankState& state, const Job& job,
                                          const std::filesystem::path& folder);

  RankLoop& loop() { return loop_; }

 private:
  Program program_;
  RankLoop loop_;
};

}  // namespace baton
