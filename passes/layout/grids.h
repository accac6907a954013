#pragma once

#include <cstddef>
#include <vector>

#include "passes/layout/request.h"

namespace baton {

inline constexpr int kMostDevices = 1 << 16;

/// The replica counts of the stages that the flags allow, the shortest pipeline first. Each context-parallel
/// rank counts as a replica. Throws a UserError if the flags contradict each other.
std::vector<std::vector<int>> grids_of(const LayoutRequest& request, std::size_t named_cuts,
                                       const Degrees& degrees, int expert_parallel);

/// The degrees of expert parallelism above 1 that `--devices` leaves to choose from, ascending. Each divides
/// `experts`.
std::vector<int> open_expert_degrees(const LayoutRequest& request, std::int64_t experts);

/// The degrees of tensor parallelism above 1 that `--devices` leaves to choose from, ascending.
std::vector<int> open_tensor_degrees(const LayoutRequest& request, std::optional<int> devices_per_node);

/// The ways to cut sequences of up to `length` tokens that `--devices` leaves to choose from, the simplest
/// first.
std::vector<Degrees> open_sequence_degrees(const LayoutRequest& request, std::int64_t length,
                                           std::optional<int> devices_per_node);

}  // namespace baton
