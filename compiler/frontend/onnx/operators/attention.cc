// Attention and rotary position embeddings.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

/// [batch, head, position, feature], from that or from [batch, position, all features].
Tensor by_head(const Call& c, std::size_t operand, const char* head_count) {
  const Tensor& x = c[operand];
  return x.dim() == 4 ? x : x.unflatten(2, {c.integer(head_count), -1}).transpose(1, 2);
}

Tensor shaped_like(const Tensor& heads, const Tensor& original) {
  return original.dim() == 4 ? heads : heads.transpose(1, 2).flatten(2);
}

/// Gives each query head the key or value head of its group.
Tensor for_each_query_head(const Tensor& x, std::int64_t heads) {
  if (x.size(1) == heads || x.size(1) == 0) return x;
  return x.unsqueeze(2).expand({-1, -1, heads / x.size(1), -1, -1}).flatten(1, 2);
}

/// What the mask, causality and padding add to the scores. Undefined if nothing.
Tensor score_bias(const Call& c, std::int64_t queries, std::int64_t keys) {
  const Tensor zero = at::zeros({}, c[0].scalar_type());
  Tensor bias;
  const auto allow_only = [&](const Tensor& allowed) {
    bias = at::where(allowed, bias.defined() ? bias : zero, -INFINITY);
  };
  if (c.has(3)) {
    if (c[3].scalar_type() == at::kBool) {
      allow_only(c[3]);
    } else {
      bias = c[3].to(zero.scalar_type());
    }
    if (bias.size(-1) < keys) bias = at::constant_pad_nd(bias, {0, keys - bias.size(-1)}, -INFINITY);
  }
  const Tensor key_positions = at::arange(keys, at::kLong);
  if (c.flag("is_causal")) {
    const std::int64_t past = c.has(4) ? c[4].size(2) : 0;
    allow_only(key_positions <= at::arange(past, past + queries, at::kLong).unsqueeze(1));
  }
  if (c.has(6)) allow_only(key_positions < c[6].view({-1, 1, 1, 1}));
  return bias;
}

Values attention(const Call& c) {
  const Tensor query = by_head(c, 0, "q_num_heads");
  Tensor all_keys = by_head(c, 1, "kv_num_heads");
  Tensor all_values = by_head(c, 2, "kv_num_heads");
  if (c.has(4)) all_keys = at::cat({c[4], all_keys}, 2);
  if (c.has(5)) all_values = at::cat({c[5], all_values}, 2);
  const Tensor key = for_each_query_head(all_keys, query.size(1));
  const Tensor value = for_each_query_head(all_values, query.size(1));
  const double scale = c.real("scale", 1 / std::sqrt(query.size(3)));
  const double cap = c.real("softcap", 0);

  const bool fused = cap == 0 && !c.wants(3) && key.size(3) == value.size(3);
  const bool only_causal = fused && c.flag("is_causal") && !c.has(3) && !c.has(4) && !c.has(6);
  const Tensor bias = only_causal ? Tensor() : score_bias(c, query.size(2), key.size(2));
  if (fused) {
    const auto mask = bias.defined() ? std::optional(bias) : std::nullopt;
    const Tensor result = at::scaled_dot_product_attention(query, key, value, mask, 0, only_causal, scale);
    return {shaped_like(result, c[0]), all_keys, all_values};
  }
  const Tensor scores = query.matmul(key.transpose(2, 3)) * scale;
  const Tensor capped = cap == 0 ? scores : (scores / cap).tanh() * cap;
  const Tensor biased = bias.defined() ? capped + bias : capped;
  const Tensors stages = {scores, capped, biased, at::_safe_softmax(biased, -1)};
  return {shaped_like(stages.back().matmul(value), c[0]), all_keys, all_values,
          stages.at(c.integer("qk_matmul_output_mode", 0))};
}

Tensor rotary_embedding(const Call& c) {
  const Tensor x = by_head(c, 0, "num_heads");
  const std::int64_t asked = c.integer("rotary_embedding_dim", 0);
  const std::int64_t width = asked == 0 ? x.size(3) : asked;
  const auto at_tokens = [&](const Tensor& table) {
    return (c.has(3) ? at::embedding(table, c[3]) : table).slice(2, 0, width / 2).unsqueeze(1);
  };
  const Tensor cos = at_tokens(c[1]);
  const Tensor sin = at_tokens(c[2]);
  const bool interleaved = c.flag("interleaved");
  const Tensor real = interleaved ? x.slice(3, 0, width, 2) : x.slice(3, 0, width / 2);
  const Tensor imaginary = interleaved ? x.slice(3, 1, width, 2) : x.slice(3, width / 2, width);
  const Tensors parts = {cos * real - sin * imaginary, sin * real + cos * imaginary};
  const Tensor turned = interleaved ? at::stack(parts, 4).flatten(3) : at::cat(parts, 3);
  return shaped_like(width == x.size(3) ? turned : at::cat({turned, x.slice(3, width)}, 3), c[0]);
}

}  // namespace

Tensor scaled_dot_product(const Call& call) {
  const auto is_number = [&](std::size_t i) {
    return call.operands[i].origin <= Origin::sizes && call[i].numel() == 1;
  };
  const bool numbers = is_number(3) && is_number(4);
  const Tensor query = numbers ? call[0] : call[0] * call[3];
  const Tensor key = (numbers ? call[1] : call[1] * call[4]).transpose(-2, -1);
  const double scale = numbers ? call.reals_in(3)[0] * call.reals_in(4)[0] : 1;
  const double dropout = call.integer_in(7, 0) != 0 ? call.reals_in(6).at(0) : 0;
  return at::scaled_dot_product_attention(query, key, call[2], call.optional(5), dropout, false, scale);
}

Handlers attention_handlers() { return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}}; }

}  // namespace baton::onnx_frontend
