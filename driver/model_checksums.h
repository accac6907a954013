#pragma once

#include <map>
#include <string>

#include "driver/compilation.h"

namespace baton {

/// The texts of runtime/app/job/model_checksums.h. Runs the trace phase, and no later one may have run.
std::map<std::string, std::string> model_checksums(Compilation& compilation);

}  // namespace baton
