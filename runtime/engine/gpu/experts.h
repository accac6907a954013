#pragma once

#include <ATen/core/Tensor.h>

// The operators of runtime/engine/kernels/experts.cc for `loads` that lie on the device. None waits for it.

namespace baton {

/// Whether one kernel multiplies these for all experts. The last axis of each is as wide as a weight's.
bool suits_grouped_mm(const at::Tensor& left, const at::Tensor& right, const at::Tensor& loads);

at::Tensor grouped_expert_mm(const at::Tensor& routed, const at::Tensor& weight, const at::Tensor& loads);
at::Tensor grouped_expert_outer(const at::Tensor& left, const at::Tensor& right, const at::Tensor& loads);

at::Tensor expert_rows(const at::Tensor& table, const at::Tensor& loads, std::int64_t routed);
at::Tensor expert_sums(const at::Tensor& routed, const at::Tensor& loads);

}  // namespace baton
