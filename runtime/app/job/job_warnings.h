#pragma once

#include "runtime/app/job/job.h"

namespace baton {

/// What may not be as the user meant, although the job can run.
std::vector<std::string> warnings_about(const Job& job);

}  // namespace baton
