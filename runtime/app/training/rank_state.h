#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "runtime/app/job/job.h"
#include "runtime/engine/step/trainer.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace baton {

/// One rank's weights and optimizer, for one program. The job and the transport must outlive it.
class RankState {
 public:
  /// What `checkpoint` lacks starts as the job has it. All ranks make theirs together.
  RankState(const Job& job, std::optional<Checkpoint> checkpoint, Transport& transport, c10::Device device);

  const Job& job() const { return job_; }
  RankLoop& loop() { return loop_; }
  Trainer& trainer() { return trainer_; }
  /// Current for the weights that training does not change.
  const WeightSource& source() const { return source_; }
  /// Those of them that no longer have the job's initial values.
  const std::set<int>& altered() const { return altered_; }

  // All ranks call these together, between `step` and the next.

  /// `root` writes the marked weights to a file, and with `state` the optimizer's state.
  void read(const std::vector<bool>& weights, bool state, std::int64_t step, int root,
            const std::filesystem::path& file);
  /// Takes the values in `file`, and from there the state of the weights that `states` names. Returns the
  /// weights that it has added to `altered`, or changed again.
  std::set<int> write(const std::filesystem::path& file, const std::set<std::string>& states,
                      std::int64_t step);

 private:
  bool is_in_checkpoint(const Weight& weight) const;
  void fill(int weight, std::int64_t first, const at::Tensor& into) const;

  const Job& job_;
  std::optional<Checkpoint> checkpoint_;
  /// Whose copy of a buffer to take from it.
  int saved_rank_;
  /// What the caller has written, by weight.
  std::map<int, MappedTensor> written_;
  std::set<int> altered_;
  WeightSource source_;
  RankLoop loop_;
  Trainer trainer_;
};

}  // namespace baton
