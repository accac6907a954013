#pragma once

#include <vector>

namespace baton {

/// The processors that this process may use. Those of one socket, and then of one core, are neighbours.
std::vector<int> allowed_cores();

struct CoreShare {
  /// Empty where there are too few for each rank to have its own.
  std::vector<int> cores;
  int threads = 1;
};

/// The part of `cores` for the `place`-th of `ranks` ranks. All together may use `quota` cores' worth of
/// time.
CoreShare share_of_cores(const std::vector<int>& cores, int place, int ranks, double quota);
/// What the process's control group allows, in cores.
double processor_quota();

/// Pins the calling thread, and so all that it starts later.
void pin_to(const std::vector<int>& cores);
/// Lets the calling thread use all the cores that the process started with.
void unpin();

}  // namespace baton
