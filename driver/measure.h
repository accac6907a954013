#pragma once

#include "driver/compilation.h"
#include "passes/cost/table.h"

namespace baton {

/// Times each distinct block of a model that is ready for planning, through the runtime's executor, at
/// halving sample counts. A repeated layer runs once, so the model need not fit on this device.
CostTable measure_costs(const Compilation& compilation, const CompileOptions& options);

}  // namespace baton
