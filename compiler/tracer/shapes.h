#pragma once

#include <optional>

#include "compiler/frontend/meta_tensor.h"
#include "compiler/tracer/call.h"

namespace baton::tracing {

/// The results of a call as meta tensors. Throws what the operator would for operands that do not fit.
Stack infer_results(const Call& call);

/// The elements of all results together. Nothing where only running the call would tell.
std::optional<std::int64_t> count_results(const Call& call);

}  // namespace baton::tracing
