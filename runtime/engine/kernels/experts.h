#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace baton {

/// The routed tokens of a rank's experts lie one expert after another, and `loads`, on the host, counts each
/// one's. Calls `visit(expert, first, count)` for every expert.
void for_each_expert(const at::Tensor& loads,
                     c10::function_ref<void(std::int64_t, std::int64_t, std::int64_t)> visit);

}  // namespace baton
