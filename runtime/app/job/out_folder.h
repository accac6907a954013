#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/app/job/earlier_run.h"
#include "runtime/app/job/job.h"
#include "runtime/app/job/run_identity.h"
#include "runtime/app/supervisor/supervisor.h"
#include "runtime/base/file/descriptor.h"
#include "runtime/io/checkpoint/store.h"

namespace baton {

/// A run's claim on its `--out`, which the supervisor's process holds. The job must outlive it.
class OutFolder {
 public:
  /// Changes no earlier result. Throws a UserError if another run is using the folder, if it holds a run
  /// that is neither to be resumed nor overwritten, if its checkpoint does not fit the job, if the run would
  /// replace a file that Baton did not write, or if the disk is too full.
  explicit OutFolder(const Job& job);

  /// The step of the checkpoint to go on from, or 0.
  std::int64_t resumed_step() const { return resumed_step_; }
  /// Chooses the checkpoint anew, after a failure.
  void find_checkpoint();
  /// Clears the way for the run, and keeps what a finished or an overwritten one had there.
  void rewind();
  /// `shards` are the ranks' results of `describe_shard`.
  void commit(std::int64_t step, const std::vector<std::string>& shards) const;
  /// Once the ranks have ended. Drops the earlier run if this one has finished; else it may add to the
  /// message.
  void close(Verdict& verdict) const;

 private:
  void lock();
  void protect_result() const;
  void protect_files_of_others() const;
  bool is_given(const std::filesystem::path& path) const;

  const Job& job_;
  std::optional<RunIdentity> identity_;
  CheckpointStore store_;
  Descriptor metrics_;
  std::int64_t resumed_step_ = 0;
  std::optional<EarlierRun> earlier_;
  /// The earlier run's, which this one will not write again.
  std::vector<std::filesystem::path> stale_results_;
};

/// Throws a UserError if the folder holds any result of a run.
void refuse_earlier_run(const std::filesystem::path& out);

std::string describe_shard(const ShardFile& shard);

}  // namespace baton
