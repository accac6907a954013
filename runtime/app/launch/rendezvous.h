#pragma once

#include <functional>

#include "runtime/app/launch/membership.h"
#include "runtime/app/launch/placement.h"

namespace baton {

/// Joins the ranks that other launchers or other hosts started. They compare their artifacts, data and
/// flags, and if they differ or one rank's own checks fail, every rank throws the same UserError.
Membership rendezvous(const Placement& place, const Artifact& artifact, const RunOptions& options);

}  // namespace baton
