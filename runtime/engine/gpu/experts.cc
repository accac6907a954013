#include "runtime/engine/gpu/experts.h"

#include <ATen/ATen.h>

#include "runtime/engine/gpu/driver.h"
#include "runtime/engine/gpu/operands.h"

namespace baton {
namespace {

using at::Tensor;

constexpr int kAlignment = 8;
constexpr std::int64_t kMostGroups = 1023;

Tensor aligned(const Tensor& matrices) {
  return suits_lanes(matrices, kAlignment) || suits_lanes(matrices.mT(), kAlignment)
             ? matrices
             : matrices.clone(at::MemoryFormat::Contiguous);
}

Tensor by_routed_token(const Tensor& rows) {
  return rows.is_contiguous() && suits_lanes(rows, kAlignment) ? rows
                                                               : rows.clone(at::MemoryFormat::Contiguous);
}

Tensor ends_of(const Tensor& loads) { return loads.cumsum(0, at::kInt); }

/// The expert of each routed token. A plain integer would choose the overload that repeats each load.
Tensor owners(const Tensor& loads, std::int64_t routed) {
  return at::repeat_interleave(loads, /*output_size=*/std::optional(routed));
}

}  // namespace

bool suits_grouped_mm(const Tensor& left, const Tensor& right, const Tensor& loads) {
  // On other GPUs LibTorch goes through the experts itself, and waits for the device each time.
  static const bool has_kernel = left.is_cpu() || has_grouped_mm(left.device());
  return has_kernel && left.scalar_type() == at::kBFloat16 && right.dtype() == left.dtype() &&
         left.numel() > 0 && loads.numel() <= kMostGroups && left.size(-1) % kAlignment == 0 &&
         right.size(-1) % kAlignment == 0;
}

Tensor grouped_expert_mm(const Tensor& routed, const Tensor& weight, const Tensor& loads) {
  return at::_grouped_mm(by_routed_token(routed), aligned(weight), ends_of(loads));
}

Tensor grouped_expert_outer(const Tensor& left, const Tensor& right, const Tensor& loads) {
  // The kernel need not write the matrix of an expert without routed tokens.
  return at::_grouped_mm(by_routed_token(left).t(), by_routed_token(right), ends_of(loads))
      .masked_fill_(loads.eq(0).view({-1, 1, 1}), 0);
}

Tensor expert_rows(const Tensor& table, const Tensor& loads, std::int64_t routed) {
  return table.index_select(0, owners(loads, routed));
}

// A matmul adds in one order, so all parts of a replica get the same bits.
Tensor expert_sums(const Tensor& routed, const Tensor& loads) {
  const Tensor experts = at::arange(loads.numel(), loads.options());
  return owners(loads, routed.size(0)).unsqueeze(1).eq(experts).to(routed.dtype()).t().mm(routed);
}

}  // namespace baton
