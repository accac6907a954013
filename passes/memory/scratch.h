#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// The bytes that an operation takes on a GPU while it runs, beside its operands and results.
std::int64_t gpu_scratch_bytes(ir::OperatorCall call, std::int64_t samples);

}  // namespace baton
