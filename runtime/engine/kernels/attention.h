#pragma once

#include <ATen/ATen.h>

#include <array>
#include <optional>
#include <tuple>

#include "runtime/engine/kernels/band.h"

namespace baton {

/// The operands of `baton::banded_attention`. All tensors after the value may be undefined.
struct Attention {
  /// [B, H, L, D]. The keys and values may have fewer heads, each of which serves a group of the query's.
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  /// Added to the scores, and multiplied with the probabilities. Both broadcast to [B, H, L, S].
  at::Tensor mask;
  at::Tensor keep;
  /// [B, S] truth values.
  at::Tensor visible;
  /// [B, L] and [B, S] integers. A query sees only the keys of its own group.
  at::Tensor query_groups;
  at::Tensor key_groups;
  /// With these, the query, key and value have one row, which holds the positions that these count in [B, L]
  /// and [B, S], ascending.
  at::Tensor query_places;
  at::Tensor key_places;
  /// L and S.
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  /// How far a key may lie from its query.
  std::int64_t behind = kNoBound;
  std::int64_t ahead = kNoBound;
  double scale = 1;
  /// Whether bf16 is multiplied as it is, and not widened. By default where the CPU has the instruction.
  std::optional<bool> in_pairs;

  /// Whether the kernels below take these operands: float32 or bf16, on a CPU.
  bool is_plain() const;
  bool multiplies_pairs() const;
};

/// Gives the output, and the logsumexp of each query.
std::tuple<at::Tensor, at::Tensor> tiled_attention(const Attention& given);

/// Where the query, key and value are the parts of one tensor, their gradients lie in the same way, so that
/// joining them again needs no copy. Without the results of the forward pass, it runs that again.
std::array<at::Tensor, 3> tiled_attention_backward(const Attention& given, const at::Tensor& any_grad,
                                                   const at::Tensor& out = {},
                                                   const at::Tensor& logsumexp = {});

}  // namespace baton
