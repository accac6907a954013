// The attention on GPUs that flash attention cannot run: LibTorch's memory-efficient kernel where that takes
// the operands, and else the portable form.

#include <ATen/ATen.h>
#include <torch/library.h>

#include "runtime/engine/kernels/portable_attention.h"

namespace baton {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

/// The fused kernels read whole vectors.
constexpr std::int64_t kAlignment = 8;
constexpr std::int64_t kLogsumexpAlignment = 32;

bool is_efficient(const Tensor& query, const Tensor& key, const Optional& mask, bool causal) {
  const bool masked = mask && mask->defined();
  const bool half = c10::isReducedFloatingType(query.scalar_type());
  static const bool is_ampere_or_later = at::detail::getCUDAHooks().supportsBFloat16RNNWithCuDNN();
  const bool has_type =
      query.scalar_type() == at::kBFloat16 ? is_ampere_or_later : half || query.scalar_type() == at::kFloat;
  return has_type && query.numel() > 0 && key.numel() > 0 && query.size(3) % kAlignment == 0 &&
         !(masked && causal);
}

Tensor aligned(const Tensor& tensor) {
  const auto is_aligned = [](std::int64_t number) { return number % kAlignment == 0; };
  const bool fits = tensor.stride(3) == 1 && is_aligned(tensor.storage_offset()) &&
                    std::ranges::all_of(tensor.strides().slice(0, 3), is_aligned);
  return fits ? tensor : tensor.transpose(1, 2).clone(at::MemoryFormat::Contiguous).transpose(1, 2);
}

Tensor padded(const Tensor& tensor, std::int64_t unit) {
  return at::constant_pad_nd(tensor, {0, (unit - (tensor.size(-1) % unit)) % unit}).contiguous();
}

Tensor bias_of(const Optional& mask, const Tensor& query, const Tensor& key) {
  if (!mask || !mask->defined()) return {};
  return padded(mask->expand({-1, -1, -1, key.size(2)}), kAlignment)
      .narrow(3, 0, key.size(2))
      .expand({query.size(0), query.size(1), query.size(2), -1});
}

std::tuple<Tensor, Tensor> forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const Optional& mask, bool causal, double scale) {
  if (!is_efficient(query, key, mask, causal))
    return portable_attention(query, key, value, mask, causal, scale);
  const Tensor bias = bias_of(mask, query, key);
  const auto results = at::_scaled_dot_product_efficient_attention(
      aligned(query), aligned(key), aligned(value), bias.defined() ? Optional(bias) : std::nullopt, true, 0,
      causal, scale);
  return {std::get<0>(results), std::get<1>(results).narrow(2, 0, query.size(2))};
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& query, const Tensor& key,
                                            const Tensor& value, const Optional& mask, const Tensor& out,
                                            const Tensor& logsumexp, bool causal, double scale) {
  if (!is_efficient(query, key, mask, causal))
    return portable_attention_backward(grad, query, key, value, mask, out, logsumexp, causal, scale);
  // Without dropout, the generator's state is not read.
  const Tensor no_state = at::empty({2}, query.options().dtype(at::kLong));
  const auto [of_query, of_key, of_value, of_bias] = at::_scaled_dot_product_efficient_attention_backward(
      aligned(grad), aligned(query), aligned(key), aligned(value), bias_of(mask, query, key),
      out.transpose(1, 2).contiguous().transpose(1, 2), padded(logsumexp, kLogsumexpAlignment), no_state,
      no_state, 0, {true, true, true, false}, causal, scale);
  return {of_query, of_key, of_value};
}

TORCH_LIBRARY_IMPL(baton, CUDA, library) {
  library.impl("attention", forward);
  library.impl("attention_backward", backward);
}

}  // namespace
}  // namespace baton
