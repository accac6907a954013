#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/checkpoint/shelf.h"
#include "runtime/file/descriptor.h"
#include "runtime/job/job.h"

namespace baton {

constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kBestWeightsFile = "best.safetensors";
constexpr const char* kEventsFolder = "tensorboard";
constexpr const char* kWeightsFile = "weights.safetensors";
constexpr const char* kModelFolder = "model";

/// A run's claim on its `--out`, which the supervisor's process holds. The job must outlive it.
class OutFolder {
 public:
  /// Changes no earlier result. Throws a UserError if another run is using the folder, if it holds a run
  /// that is neither to be resumed nor overwritten, or if its checkpoint does not fit the job.
  explicit OutFolder(const Job& job);

  /// The step of the checkpoint to go on from, or 0.
  std::int64_t resumed_step() const { return resumed_step_; }
  /// Chooses the checkpoint anew, after a failure.
  void find_checkpoint();
  /// Removes what the run is about to write again.
  void rewind();
  /// `shares` are the ranks' results of `describe_share`.
  void commit(std::int64_t step, const std::vector<std::string>& shares) const;

 private:
  void lock();
  void protect_result() const;
  void check_fit(const Checkpoint& checkpoint) const;

  const Job& job_;
  Settings settings_;
  CheckpointShelf shelf_;
  Descriptor metrics_;
  std::int64_t resumed_step_ = 0;
};

/// Throws a UserError if the folder holds any result of a run.
void refuse_earlier_run(const std::filesystem::path& out);

std::string describe_share(const ShareFile& share);

}  // namespace baton
