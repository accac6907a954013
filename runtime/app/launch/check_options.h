#pragma once

#include "runtime/app/job/run_options.h"

namespace baton {

/// Throws a UserError for a value or a combination that can never work. It looks at no file.
void check_flags(const RunOptions& options);

}  // namespace baton
