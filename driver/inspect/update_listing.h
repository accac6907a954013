#pragma once

#include <string>

#include "runtime/program/artifact/artifact.h"

namespace baton {

/// The update functions of the artifact's optimizer, each with its weights. Throws a UserError if it has
/// none.
std::string update_listing(const Artifact& artifact);

}  // namespace baton
