#pragma once

#include <array>

#include "runtime/engine/kernels/head_panels.h"

// Scores are kept with a row for each of a block of keys, and a column for each of a block of queries. So a
// softmax runs down the lanes of vectors, and all that a block touches stays in the cache at any length.

namespace baton {

inline constexpr std::int64_t kBlockQueries = 64;
/// Whole tiles, and an even number.
inline constexpr std::int64_t kBlockKeys = 96;

/// Some queries of a row, and the keys among which they see any. Those start at an even one.
struct QueryRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t first_key = 0;
  std::int64_t end_of_keys = 0;
};

/// The keys and values of one head in one row, and the sums of their gradients. Those have the panels'
/// stride.
struct KeyPanels {
  HeadPanels keys;
  HeadPanels values;
  Buffer key_gradients;
  Buffer value_gradients;
};

/// One thread's room for a block of scores.
struct Scores {
  static constexpr std::int64_t kSize = kBlockKeys * kBlockQueries;

  Buffer scores{kSize};
  Buffer gradients{kSize};
  /// A part of the mask, and later of dropout's draws.
  Buffer factors = Buffer::zeros(kSize);
  /// For pairs along the queries.
  Buffer narrow_weights{kSize};
  Buffer narrow_gradients{kSize};
};

/// The state of a block of one head's queries, while it goes through the keys.
class QueryBlock {
 public:
  QueryBlock(const Attention& attention, Scores& room, bool in_pairs);

  void begin(const AttentionRow& row, std::int64_t row_number, std::int64_t head, const QueryRange& range);
  /// Takes in those of the block of keys from `first_key` on that it sees.
  void attend(const KeyPanels& panels, std::int64_t first_key);
  /// The probabilities are `shares * exp(score - references)`. `shares` may be null, and is then 1.
  void finish(const at::Tensor& out, float* references, float* shares);

  /// After `begin`, with what `finish` has given.
  void begin_backward(const at::Tensor& grad, const at::Tensor& out, const float* references,
                      const float* shares);
  void add_gradients(const KeyPanels& panels, std::int64_t first_key);
  void finish_backward(const at::Tensor& query_gradients);

 private:
  using PerQuery = std::array<float, kBlockQueries>;

  HeadView view_of(const at::Tensor& tensor) const;
  /// False if it sees none of the keys.
  bool compute_scores(const KeyPanels& panels, std::int64_t first_key);
  bool sees_all_keys() const;
  void hide_keys();
  /// Its part of a tensor that broadcasts to [B, H, L, S]. Null for an undefined one.
  const float* fetch(const at::Tensor& pairs) const;
  void add_to_sums(const HeadPanels& by_key, const float* factors);

  const Attention& attention_;
  Scores& room_;
  bool in_pairs_;
  std::int64_t depth_;
  const AttentionRow* row_ = nullptr;
  std::int64_t row_number_ = 0;
  std::int64_t head_ = 0;
  QueryRange range_;
  /// The queries, in whole vectors.
  std::int64_t columns_ = 0;
  std::array<std::int32_t, kBlockQueries> positions_{};
  std::array<std::int32_t, kBlockQueries> groups_{};
  /// Of the scores at hand: their keys, and what they are still to be multiplied with.
  std::int64_t first_key_ = 0;
  std::int64_t keys_ = 0;
  float scale_ = 1;

  HeadPanels queries_;
  HeadPanels gradients_;
  // These three have a column for each query. The sums are of its output, or of its own gradient.
  Buffer transposed_queries_;
  Buffer transposed_gradients_;
  Buffer sums_;
  PerQuery references_{};
  /// Forwards the sum of the weights so far, and backwards its inverse.
  PerQuery totals_{};
  /// The product of the output and its gradient.
  PerQuery deltas_{};
};

}  // namespace baton
