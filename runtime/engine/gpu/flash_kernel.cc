#include "runtime/engine/gpu/flash_kernel.h"

#include <ATen/SDPBackend.h>

#include "runtime/engine/gpu/operands.h"

namespace baton {
namespace {

using at::Tensor;

constexpr int kAlignment = 8;
constexpr std::int64_t kWidestCudnnHead = 128;

Tensor aligned(const Tensor& tensor) {
  return suits_lanes(tensor, kAlignment) ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

Tensor by_head(const Tensor& tensor) { return tensor.transpose(1, 2); }

bool is_causal(const FlashCall& call) { return call.behind < 0 && call.ahead == 0; }

/// LibTorch knows on which GPUs cuDNN is faster. Both kernels take each other's logsumexp.
bool takes_cudnn(const FlashCall& call, const Tensor& query, const Tensor& key, const Tensor& value) {
  return call.allows_cudnn && !call.query_starts.defined() && call.dropout == 0 && call.behind < 0 &&
         call.ahead <= 0 && query.size(3) <= kWidestCudnnHead &&
         at::_fused_sdp_choice(by_head(query), by_head(key), by_head(value), std::nullopt, 0, is_causal(call),
                               call.scale, query.size(2) != key.size(2)) ==
             static_cast<std::int64_t>(at::SDPBackend::cudnn_attention);
}

/// It needs compute capability 8.0, which is what LibTorch's question comes down to.
bool has_flash_kernel(const Tensor& query) {
  if (query.is_cpu()) return false;
  static const bool is_ampere_or_later = at::detail::getCUDAHooks().supportsBFloat16RNNWithCuDNN();
  return is_ampere_or_later;
}

std::optional<Tensor> if_defined(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace

std::array<Tensor, 2> flash_forward(const FlashCall& call, const FlashOperands& operands) {
  const auto [query, key, value] =
      FlashOperands{aligned(operands[0]), aligned(operands[1]), aligned(operands[2])};
  if (!has_flash_kernel(query)) return emulated_flash_forward(call, {query, key, value});
  if (takes_cudnn(call, query, key, value)) {
    const auto results =
        at::_scaled_dot_product_cudnn_attention(by_head(query), by_head(key), by_head(value), std::nullopt,
                                                true, 0, is_causal(call), false, call.scale);
    return {by_head(std::get<0>(results)), std::get<1>(results).flatten(2)};
  }
  if (call.dropout > 0) {
    at::Generator generator = at::globalContext().defaultGenerator(query.device());
    generator.set_current_seed(call.seed);
  }
  const auto results = at::_flash_attention_forward(
      query, key, value, if_defined(call.query_starts), if_defined(call.key_starts), call.longest,
      call.longest, call.dropout, is_causal(call), false, call.scale, call.behind, call.ahead);
  return {std::get<0>(results), std::get<1>(results)};
}

FlashOperands flash_backward(const FlashCall& call, const FlashOperands& operands, const Tensor& any_grad,
                             const Tensor& any_out, const Tensor& logsumexp) {
  const auto [query, key, value] =
      FlashOperands{aligned(operands[0]), aligned(operands[1]), aligned(operands[2])};
  // LibTorch keeps one graph of cuDNN for each layout of the operands, whatever that of these two is.
  const Tensor grad = aligned(any_grad.contiguous());
  const Tensor out = aligned(any_out.contiguous());
  if (!has_flash_kernel(query))
    return emulated_flash_backward(call, {query, key, value}, grad, out, logsumexp.contiguous());
  // The generator's seed, and the offset that seeding has reset.
  Tensor state = at::empty({2}, query.options().dtype(at::kLong));
  if (call.dropout > 0) state.zero_().select(0, 0).fill_(static_cast<std::int64_t>(call.seed));
  if (takes_cudnn(call, query, key, value)) {
    const auto [of_query, of_key, of_value] = at::_scaled_dot_product_cudnn_attention_backward(
        by_head(grad), by_head(query), by_head(key), by_head(value), by_head(out),
        logsumexp.contiguous().unsqueeze(-1), state[0], state[1], {}, {}, {}, query.size(1), key.size(1), 0,
        is_causal(call), call.scale);
    return {by_head(of_query), by_head(of_key), by_head(of_value)};
  }
  state = state.view(at::kUInt64);
  const auto [of_query, of_key, of_value] = at::_flash_attention_backward(
      grad, query, key, value, out, logsumexp.contiguous(), call.query_starts, call.key_starts, call.longest,
      call.longest, call.dropout, is_causal(call), state, state, call.scale, call.behind, call.ahead);
  return {of_query, of_key, of_value};
}

}  // namespace baton
