#pragma once

#include <span>
#include <vector>

#include "runtime/engine/executor/executor.h"

namespace baton {

/// What each micro-batch of a step runs on. Every rank finds the same.
struct Assignment {
  Microbatch whole;
  /// Only the rank's own have their live sets.
  std::vector<Microbatch> microbatches;
  /// Without the padding; 0 for a model that embeds none.
  std::int64_t tokens = 0;
};

/// Gives each of `parts` at least one and at most `most` samples, with about equal sums of `work`. Each part
/// ascends.
std::vector<std::vector<std::int64_t>> assign_by_work(std::span<const double> work, int parts,
                                                      std::int64_t most);

class Assigner {
 public:
  /// `program` must outlive it.
  Assigner(const Program& program, int rank, c10::Device device);

  /// The executor has begun `step`.
  Assignment assign(const Step& step, Executor& executor) const;

 private:
  void balance(const std::vector<LiveSet>& sets, Assignment& assignment) const;

  const Program& program_;
  c10::Device device_;
  std::vector<int> own_microbatches_;
  /// What the plan's memory allows a micro-batch; 0 where the samples must stay in their order.
  std::int64_t most_samples_;
};

/// Finds the counts and places of the micro-batch's live sets. With `all`, every token is live.
void find_live_sets(Executor& executor, Microbatch& microbatch, c10::Device device, bool all = false,
                    int context_parallel = 1);

/// What tensors for each of the program's inputs are padded to.
std::vector<std::int64_t> lengths_in(const std::vector<Input>& inputs, const std::vector<at::Tensor>& batch);

}  // namespace baton
