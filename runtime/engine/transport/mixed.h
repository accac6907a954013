#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/transport/transport.h"

namespace baton {

/// Uses `near` for the ranks that have the same number in `hosts` as this one, and `far` for the others.
/// `near` may need its caller's time to make progress; `far` must not.
std::unique_ptr<Transport> mixed_transport(std::unique_ptr<Transport> near, std::unique_ptr<Transport> far,
                                           std::vector<int> hosts);

}  // namespace baton
