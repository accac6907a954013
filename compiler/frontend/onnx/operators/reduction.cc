// Reductions, running sums and selection of the largest elements.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

Tensor sum(const Tensor& x, const Integers& axes, bool keep) { return x.sum(axes, keep).to(x.scalar_type()); }

Tensor mean(const Tensor& x, const Integers& axes, bool keep) {
  return (x.is_floating_point() ? x : x.to(at::kDouble)).mean(axes, keep).to(x.scalar_type());
}

Tensor product(const Tensor& x, const Integers& axes, bool keep) {
  Tensor result = x;
  for (const std::int64_t axis : axes) result = result.prod(axis, /*keepdim=*/true, x.scalar_type());
  return keep ? result : result.squeeze(axes);
}

template <bool largest>
Tensor extreme(const Tensor& x, const Integers& axes, bool keep) {
  if (x.numel() > 0) return largest ? x.amax(axes, keep) : x.amin(axes, keep);
  const double identity = largest ? -INFINITY : INFINITY;
  const Tensor filled = at::full(x.sum(axes, keep).sizes(), identity, at::kDouble);
  return x.scalar_type() == at::kBool ? filled > 0 : filled.to(x.scalar_type());
}

Tensor sum_of_squares(const Tensor& x, const Integers& axes, bool keep) {
  return sum(x.square(), axes, keep);
}
Tensor l1_norm(const Tensor& x, const Integers& axes, bool keep) { return sum(x.abs(), axes, keep); }
Tensor log_sum(const Tensor& x, const Integers& axes, bool keep) { return sum(x, axes, keep).log(); }
Tensor log_sum_exp(const Tensor& x, const Integers& axes, bool keep) { return x.logsumexp(axes, keep); }

/// Unlike the root of a sum, the norm has a gradient at zero.
Tensor l2_norm(const Tensor& x, const Integers& axes, bool keep) {
  return at::linalg_vector_norm(x, 2, axes, keep);
}

template <Tensor (*function)(const Tensor&, const Integers&, bool)>
Tensor reduce(const Call& c) {
  Integers axes = c.setting("axes", 1);
  // The element-wise part of the operator still applies.
  if (c[0].dim() == 0 || (axes.empty() && c.flag("noop_with_empty_axes"))) {
    return function(c[0].unsqueeze(-1), {-1}, false);
  }
  if (axes.empty()) {
    axes.resize(c[0].dim());
    std::iota(axes.begin(), axes.end(), 0);
  }
  return function(c[0], axes, c.flag("keepdims", true));
}

template <Tensor (*function)(const Tensor&, std::optional<std::int64_t>, bool)>
Tensor position_of(const Call& c) {
  const std::int64_t axis = c.axis(0);
  const bool keep = c.flag("keepdims", true);
  if (!c.flag("select_last_index")) return function(c[0], axis, keep);
  return c[0].size(axis) - 1 - function(c[0].flip(axis), axis, keep);
}

template <bool multiply>
Tensor running(const Call& c) {
  const std::int64_t axis = c.integer_in(1);
  Tensor x = c.flag("reverse") ? c[0].flip(axis) : c[0];
  if (c.flag("exclusive")) {
    x = at::cat({at::full_like(x.slice(axis, 0, 1), multiply ? 1 : 0), x.slice(axis, 0, -1)}, axis);
  }
  x = multiply ? x.cumprod(axis, x.scalar_type()) : x.cumsum(axis, x.scalar_type());
  return c.flag("reverse") ? x.flip(axis) : x;
}

/// ONNX breaks ties by position, which `topk` does not promise.
Values top_k(const Call& c) {
  const std::int64_t axis = c.axis(-1);
  const std::int64_t k = c.integer_in(1);
  const auto [values, indices] = c[0].sort(/*stable=*/true, axis, c.flag("largest", true));
  return {values.narrow(axis, 0, k), indices.narrow(axis, 0, k)};
}

}  // namespace

Handlers reduction_handlers() {
  return {
      {"ArgMax", position_of<at::argmax>},
      {"ArgMin", position_of<at::argmin>},
      {"CumProd", running<true>},
      {"CumSum", running<false>},
      {"ReduceL1", reduce<l1_norm>},
      {"ReduceL2", reduce<l2_norm>},
      {"ReduceLogSum", reduce<log_sum>},
      {"ReduceLogSumExp", reduce<log_sum_exp>},
      {"ReduceMax", reduce<extreme<true>>},
      {"ReduceMean", reduce<mean>},
      {"ReduceMin", reduce<extreme<false>>},
      {"ReduceProd", reduce<product>},
      {"ReduceSum", reduce<sum>},
      {"ReduceSumSquare", reduce<sum_of_squares>},
      {"TopK", top_k},
  };
}

}  // namespace baton::onnx_frontend
