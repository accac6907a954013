#pragma once

#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "runtime/app/job/job.h"
#include "runtime/app/job/out_folder.h"
#include "runtime/base/file/descriptor.h"

namespace baton {

/// What a rank has once it has joined its run, whoever started it.
struct Membership {
  std::unique_ptr<Job> job;
  std::int64_t resumed_step = 0;

  /// The rank's end of its line to the supervisor, and the supervisor's name in messages.
  Descriptor line;
  std::string supervisor;

  c10::intrusive_ptr<c10d::Store> store;
  /// At which the other ranks reach this one.
  std::string address;
  /// By rank. Those with the same number have the same `shared_memory`.
  std::vector<int> hosts;
  Descriptor shared_memory;

  /// This is the `core_place`-th of `core_sharers` ranks that may use the same cores.
  int core_place = 0;
  int core_sharers = 1;

  /// Only on a rank 0 that is the supervisor.
  std::unique_ptr<OutFolder> out;
  std::vector<Descriptor> lines_to_ranks;
};

}  // namespace baton
