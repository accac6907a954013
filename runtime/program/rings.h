#pragma once

#include <cstddef>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// The capacity of the ring in shared memory from each rank to each other, in bytes.
using RingSizes = std::vector<std::vector<std::size_t>>;

/// Large enough that a rank can run several micro-batches, or collectives, ahead of its peer.
RingSizes ring_sizes(const Program& program);

}  // namespace baton
