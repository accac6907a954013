#include "runtime/engine/kernels/experts.h"

#include <ATen/ATen.h>
#include <torch/library.h>

namespace baton {

void for_each_expert(const at::Tensor& loads,
                     c10::function_ref<void(std::int64_t, std::int64_t, std::int64_t)> visit) {
  const auto counts = loads.accessor<std::int64_t, 1>();
  for (std::int64_t expert = 0, first = 0; expert < counts.size(0); first += counts[expert++])
    visit(expert, first, counts[expert]);
}

namespace {

using at::Tensor;

Tensor expert_mm(const Tensor& routed, const Tensor& weight, const Tensor& loads) {
  const Tensor result = routed.new_empty({routed.size(0), weight.size(2)});
  for_each_expert(loads, [&](std::int64_t expert, std::int64_t first, std::int64_t count) {
    Tensor own = result.narrow(0, first, count);
    if (count > 0) at::mm_out(own, routed.narrow(0, first, count), weight[expert]);
  });
  return result;
}

Tensor expert_outer(const Tensor& left, const Tensor& right, const Tensor& loads) {
  const Tensor result = left.new_empty({loads.size(0), left.size(1), right.size(1)});
  for_each_expert(loads, [&](std::int64_t expert, std::int64_t first, std::int64_t count) {
    Tensor own = result[expert];
    at::mm_out(own, left.narrow(0, first, count).t(), right.narrow(0, first, count));
  });
  return result;
}

Tensor expert_rows(const Tensor& table, const Tensor& loads) {
  return table.index_select(0, at::repeat_interleave(loads).to(table.device()));
}

Tensor expert_sums(const Tensor& routed, const Tensor& loads) {
  const Tensor result = routed.new_empty({loads.size(0), routed.size(1)});
  for_each_expert(loads, [&](std::int64_t expert, std::int64_t first, std::int64_t count) {
    result[expert].copy_(routed.narrow(0, first, count).sum(0));
  });
  return result;
}

}  // namespace

// docs/architecture.md explains them. The first three talk to other ranks, so the executor runs them itself.
TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "route(Tensor choices, int experts, bool drops_strays=False) -> (Tensor, Tensor, Tensor, Tensor)");
  library.def("dispatch(Tensor tokens, Tensor slots, Tensor order, Tensor traffic) -> Tensor");
  library.def("combine(Tensor routed, Tensor slots, Tensor order, Tensor traffic, bool sums) -> Tensor");
  library.def("expert_mm(Tensor routed, Tensor weight, Tensor loads) -> Tensor");
  library.def("expert_outer(Tensor left, Tensor right, Tensor loads) -> Tensor");
  library.def("expert_rows(Tensor table, Tensor loads) -> Tensor");
  library.def("expert_sums(Tensor routed, Tensor loads) -> Tensor");
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) {
  library.impl("expert_mm", expert_mm);
  library.impl("expert_outer", expert_outer);
  library.impl("expert_rows", expert_rows);
  library.impl("expert_sums", expert_sums);
}

}  // namespace baton
