#pragma once

#include <future>
#include <thread>

#include "runtime/app/job/job.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace baton {

/// What a job must share with a checkpoint to be the same run: its model, its data and most of its flags. The
/// job must outlive it.
class RunIdentity {
 public:
  /// Starts reading all of the data, and waits for that only a few seconds.
  explicit RunIdentity(const Job& job);

  /// Throws a UserError if the checkpoint is another run's.
  void go_on_from(const Checkpoint& checkpoint);
  /// For a manifest. The checksums of large data are missing until it has been read.
  Settings settings() const;

 private:
  const Job& job_;
  Settings settings_;
  std::shared_future<Settings> checksums_;
  std::jthread reader_;
};

/// How a checkpoint names the job's optimizer.
std::string optimizer_setting(const Job& job);

}  // namespace baton
