#pragma once

#include <nlohmann/json.hpp>

#include "runtime/engine/optim/update_function.h"

namespace baton {

/// What the Python package has traced of an optimizer's `step`, as docs/formats.md describes it.
UpdateFunction traced_update(const nlohmann::json& description);

}  // namespace baton
