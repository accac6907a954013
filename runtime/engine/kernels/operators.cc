#include "runtime/engine/kernels/operators.h"

#include <ATen/OpMathType.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm.h>
#include <torch/library.h>

#include "runtime/engine/kernels/portable_attention.h"

namespace baton {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;
using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;
using Quintuple = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>;

bool given(const Optional& tensor) { return tensor && tensor->defined(); }

/// The flash kernel hands rows to BLAS, which wants them dense and apart.
Tensor with_dense_rows(const Tensor& tensor) {
  const bool dense = tensor.stride(3) == 1 && tensor.stride(2) >= tensor.size(3);
  return dense ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

Optional flash_mask(const Optional& mask, const Tensor& key) {
  if (!given(mask)) return std::nullopt;
  return mask->expand({-1, -1, -1, key.size(2)}).contiguous();
}

Pair cpu_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                   bool causal, double scale) {
  if (query.numel() == 0 || key.numel() == 0)
    return portable_attention(query, key, value, mask, causal, scale);
  return at::_scaled_dot_product_flash_attention_for_cpu(with_dense_rows(query), with_dense_rows(key),
                                                         with_dense_rows(value), 0, causal,
                                                         flash_mask(mask, key), scale);
}

Triple cpu_attention_backward(const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
                              const Optional& mask, const Tensor& out, const Tensor& logsumexp, bool causal,
                              double scale) {
  if (query.numel() == 0 || key.numel() == 0) {
    return portable_attention_backward(grad, query, key, value, mask, out, logsumexp, causal, scale);
  }
  return at::_scaled_dot_product_flash_attention_for_cpu_backward(
      with_dense_rows(grad), with_dense_rows(query), with_dense_rows(key), with_dense_rows(value),
      with_dense_rows(out), logsumexp, 0, causal, flash_mask(mask, key), scale);
}

Pair meta_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                    bool causal, double scale) {
  const at::TensorOptions wide = query.options().dtype(at::toOpMathType(query.scalar_type()));
  return {at::empty_like(query),
          at::empty({query.size(0), query.size(2), query.size(1)}, wide).transpose(1, 2)};
}

Triple meta_attention_backward(const Tensor& grad, const Tensor& query, const Tensor& key,
                               const Tensor& value, const Optional& mask, const Tensor& out,
                               const Tensor& logsumexp, bool causal, double scale) {
  return {at::empty_like(query), at::empty_like(key), at::empty_like(value)};
}

Quintuple portable_batch_norm(const Tensor& input, const Optional& weight, const Optional& bias,
                              const Optional& running_mean, const Optional& running_var, double momentum,
                              double eps) {
  const Tensor new_mean = given(running_mean) ? running_mean->clone() : Tensor();
  const Tensor new_var = given(running_var) ? running_var->clone() : Tensor();
  auto [out, mean, invstd] =
      at::native_batch_norm(input, weight, bias, new_mean, new_var, true, momentum, eps);
  const auto or_empty = [&](const Tensor& tensor) {
    return tensor.defined() ? tensor : at::empty({0}, input.options());
  };
  return {out, mean, invstd, or_empty(new_mean), or_empty(new_var)};
}

Quintuple meta_batch_norm(const Tensor& input, const Optional& weight, const Optional& bias,
                          const Optional& running_mean, const Optional& running_var, double momentum,
                          double eps) {
  const Tensor& like = given(weight) ? *weight : (given(running_mean) ? *running_mean : input);
  const auto statistic = [&] { return at::empty({input.size(1)}, like.options()); };
  const auto running = [&](const Optional& old) {
    return given(old) ? at::empty(old->sizes(), old->options().device(at::kMeta))
                      : at::empty({0}, input.options());
  };
  return {at::empty_like(input), statistic().to(at::kMeta), statistic().to(at::kMeta), running(running_mean),
          running(running_var)};
}

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace

TORCH_LIBRARY(baton, library) {
  library.def(
      "attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float scale) "
      "-> (Tensor, Tensor)");
  library.def(
      "attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor out, "
      "Tensor logsumexp, bool causal, float scale) -> (Tensor, Tensor, Tensor)");
  library.def(
      "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
      "float momentum, float eps) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) {
  library.impl("attention", portable_attention);
  library.impl("attention_backward", portable_attention_backward);
  library.impl("batch_norm", portable_batch_norm);
}

TORCH_LIBRARY_IMPL(baton, CPU, library) {
  library.impl("attention", cpu_attention);
  library.impl("attention_backward", cpu_attention_backward);
}

TORCH_LIBRARY_IMPL(baton, Meta, library) {
  library.impl("attention", meta_attention);
  library.impl("attention_backward", meta_attention_backward);
  library.impl("batch_norm", meta_batch_norm);
}

Pair attention(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask, bool causal,
               double scale) {
  static const auto handle = find_operator<decltype(attention)>("baton::attention");
  return handle.call(query, key, value, mask, causal, scale);
}

Triple attention_backward(const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
                          const Optional& mask, const Tensor& out, const Tensor& logsumexp, bool causal,
                          double scale) {
  static const auto handle = find_operator<decltype(attention_backward)>("baton::attention_backward");
  return handle.call(grad, query, key, value, mask, out, logsumexp, causal, scale);
}

Quintuple batch_norm(const Tensor& input, const Optional& weight, const Optional& bias,
                     const Optional& running_mean, const Optional& running_var, double momentum, double eps) {
  static const auto handle = find_operator<decltype(batch_norm)>("baton::batch_norm");
  return handle.call(input, weight, bias, running_mean, running_var, momentum, eps);
}

}  // namespace baton
