#pragma once

#include <span>
#include <vector>

#include "runtime/engine/executor/executor.h"

namespace baton {

/// What each micro-batch of a step runs on. Every rank finds the same.
struct Deal {
  Portion whole;
  /// Only the rank's own have their live sets.
  std::vector<Portion> microbatches;
  /// Without the padding; 0 for a model that embeds none.
  std::int64_t tokens = 0;
};

/// Gives each of `parts` at least one and at most `most` rows, with about equal sums of `work`. Each part
/// ascends.
std::vector<std::vector<std::int64_t>> deal_by_work(std::span<const double> work, int parts,
                                                    std::int64_t most);

class Dealer {
 public:
  /// `program` must outlive it.
  Dealer(const Program& program, int rank, c10::Device device);

  /// The executor has begun `step`.
  Deal deal(const Step& step, Executor& executor) const;

 private:
  void balance(const std::vector<LiveSet>& sets, Deal& deal) const;

  const Program& program_;
  c10::Device device_;
  std::vector<int> own_microbatches_;
  /// What the plan's memory allows a micro-batch; 0 where the rows must stay in their order.
  std::int64_t most_rows_;
};

/// Finds the counts and places of the portion's live sets. With `all`, every position is live.
void find_live_sets(Executor& executor, Portion& portion, c10::Device device, bool all = false);

/// What tensors for each of the program's inputs are padded to.
std::vector<std::int64_t> lengths_in(const std::vector<Input>& inputs, const std::vector<at::Tensor>& batch);

}  // namespace baton
