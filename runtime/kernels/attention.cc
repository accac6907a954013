#include "runtime/kernels/attention.h"

#include <algorithm>
#include <limits>

#include "runtime/kernels/attention_rows.h"
#include "runtime/kernels/joining.h"
#include "runtime/kernels/tensors.h"
#include "runtime/kernels/vector_math.h"

// Scores are kept with a row for each key and a column for each of a block of queries. So a softmax runs down
// the lanes of vectors, and a block that sees only a band of the keys simply has fewer rows.

namespace baton {
namespace {

using simd::Floats;
using simd::lanes;
using std::int64_t;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kWidestBlock = 64;

int64_t offset_of(const at::Tensor& tensor, const Tokens& tokens, int64_t head) {
  return (tokens.batch * tensor.stride(0)) + (head * tensor.stride(1)) + (tokens.first * tensor.stride(2));
}

Matrix head_of(const at::Tensor& tensor, const Tokens& tokens, int64_t head) {
  return {floats_of(tensor) + offset_of(tensor, tokens, head), tokens.count(), tensor.size(3),
          tensor.stride(2), tensor.stride(3)};
}

Output output_of(const at::Tensor& tensor, const Tokens& tokens, int64_t head) {
  return {mutable_floats_of(tensor) + offset_of(tensor, tokens, head), tensor.stride(2)};
}

void clear(const Output& output, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) std::fill_n(output.at(row, 0).data, columns, 0.0F);
}

/// [B, H, L, D] that lies as [B, L, H, D], which is how the next linear layer wants it.
at::Tensor new_heads_like(const at::Tensor& like) {
  const int64_t width = like.size(1) * like.size(3);
  return new_floats(like.sizes(), {like.size(2) * width, like.size(3), width, 1});
}

/// One thread's room for the probabilities of a block of queries.
class Block {
 public:
  Block(const Attention& attention, const std::vector<AttentionRow>& rows)
      : attention_(attention),
        rows_(rows),
        width_(attention.ahead < kNoBound && attention.queries <= 256 ? 32 : kWidestBlock),
        columns_(attention.query.size(3), width_),
        scores_(Buffer::zeros(attention.keys * width_)),
        extra_(Buffer::zeros(attention.keys * width_)),
        kept_(attention.keep.defined() ? Buffer::zeros(attention.keys * width_) : Buffer()) {}

  int64_t width() const { return width_; }
  int64_t first_key() const { return first_key_; }

  /// Returns false if the block sees no key. `logsumexp`, if not null, gets one number for each query.
  bool compute(int64_t row, int64_t head, int64_t first, float* logsumexp) {
    row_ = row;
    head_ = head;
    first_query_ = first;
    const Matrix queries = head_of(attention_.query, own().queries, head).row_block(first, width_);
    queries_ = queries.rows;
    first_key_ = keys_before(own().queries.positions[first] - attention_.behind);
    keys_ = keys_seen_by(queries_ - 1);
    if (keys_ <= 0) return false;
    multiply_transposed(attention_.key, queries, scores_.data());
    if (attention_.mask.defined()) fetch(attention_.mask, extra_.data());
    if (attention_.keep.defined()) fetch(attention_.keep, kept_.data());
    for (int64_t column = 0; column < queries_; column += lanes) softmax(column, logsumexp);
    return true;
  }

  /// What the values are weighted with. It comes after `score_gradients`, and only once.
  Matrix weights() const {
    if (!attention_.keep.defined()) return {scores_.data(), keys_, queries_, width_};
    multiply_by(scores_.data(), kept_.data());
    return {kept_.data(), keys_, queries_, width_};
  }

  /// The gradient of the scores, given that of the block's output.
  Matrix score_gradients(const Matrix& grad) {
    multiply_transposed(attention_.value, grad, extra_.data());
    if (attention_.keep.defined()) multiply_by(kept_.data(), extra_.data());
    simd::vectorised([scores = scores_.data(), grads = extra_.data(), end = keys_ * width_, width = width_,
                      queries = queries_, scale = static_cast<float>(attention_.scale)]() BATON_INLINE {
      for (int64_t column = 0; column < queries; column += lanes) {
        Floats mean = 0;
        for (int64_t i = column; i < end; i += width) mean += simd::load(scores + i) * simd::load(grads + i);
        for (int64_t i = column; i < end; i += width) {
          simd::store(grads + i, simd::load(scores + i) * scale * (simd::load(grads + i) - mean));
        }
      }
    });
    return {extra_.data(), keys_, queries_, width_};
  }

  /// Sums the rows of `by_key`, which has all of the row's keys, for each query.
  void combine(const Matrix& factors, const Panels& by_key, const Output& result) const {
    Lookahead none;
    for (int64_t panel = 0; panel < by_key.count(); ++panel) {
      multiply_panel(factors.transposed(), by_key.panel(panel).row_block(first_key_, keys_),
                     result.at(first_query_, panel * by_key.width()), none);
    }
  }

 private:
  const AttentionRow& own() const { return rows_[row_]; }

  int64_t keys_before(int64_t position) const {
    const std::vector<std::int32_t>& positions = own().keys.positions;
    return std::min(own().end_of_visible, std::ranges::lower_bound(positions, position) - positions.begin());
  }

  /// From the block's first key on.
  int64_t keys_seen_by(int64_t query) const {
    return keys_before(own().queries.positions[first_query_ + query] + attention_.ahead + 1) - first_key_;
  }

  void multiply_transposed(const at::Tensor& by_key, const Matrix& by_query, float* result) const {
    const int64_t shared_head = head_ / (attention_.query.size(1) / by_key.size(1));
    columns_.fill(by_query.transposed());
    multiply_panels(head_of(by_key, own().keys, shared_head).row_block(first_key_, keys_), columns_, queries_,
                    {result, width_});
  }

  void multiply_by(const float* factors, float* values) const {
    simd::vectorised([=, end = keys_ * width_]() BATON_INLINE {
      for (int64_t i = 0; i < end; i += lanes)
        simd::store(values + i, simd::load(values + i) * simd::load(factors + i));
    });
  }

  /// The block's part of a tensor that broadcasts to [B, H, L, S].
  void fetch(const at::Tensor& pairs, float* result) const {
    const auto step = [&](int axis) { return pairs.size(axis) == 1 ? 0 : pairs.stride(axis); };
    const float* start = floats_of(pairs) + (row_ * step(0)) + (head_ * step(1));
    const int64_t query_step = step(2);
    const int64_t key_step = step(3);
    const auto queries = std::span(own().queries.positions).subspan(first_query_, queries_);
    const auto keys = std::span(own().keys.positions).subspan(first_key_, keys_);
    if (key_step == 1 && queries.back() - queries[0] < queries_ && keys.back() - keys[0] < keys_)
      return write_transposed({start + (queries[0] * query_step) + keys[0], queries_, keys_, query_step},
                              {result, width_});
    for (int64_t query = 0; query < queries_; ++query) {
      for (int64_t key = 0; key < keys_; ++key)
        result[(key * width_) + query] = start[(queries[query] * query_step) + (keys[key] * key_step)];
    }
  }

  void softmax(int64_t column, float* logsumexp) const {
    const int64_t count = std::min(lanes, queries_ - column);
    std::array<std::int32_t, lanes> positions{};
    std::array<std::int32_t, lanes> groups{};
    std::copy_n(own().queries.positions.begin() + first_query_ + column, count, positions.begin());
    std::copy_n(own().queries.groups.begin() + first_query_ + column, count, groups.begin());
    simd::vectorised(
        [=, scores = scores_.data(), mask = attention_.mask.defined() ? extra_.data() : nullptr, keys = keys_,
         width = width_, seen = std::max<int64_t>(0, keys_seen_by(column + count - 1)),
         key_positions = own().keys.positions.data() + first_key_,
         key_groups = own().keys.groups.data() + first_key_, behind = static_cast<int>(attention_.behind),
         ahead = static_cast<int>(attention_.ahead), scale = static_cast<float>(attention_.scale)]()
            BATON_INLINE {
              const simd::Ints own_groups = simd::load_exactly<lanes>(groups.data());
              const simd::Ints first_keys = simd::load_exactly<lanes>(positions.data()) - behind;
              const simd::Ints last_keys = simd::load_exactly<lanes>(positions.data()) + ahead;
              Floats most = -kInfinity;
              for (int64_t key = 0, i = column; key < seen; ++key, i += width) {
                Floats score = simd::load(scores + i) * scale;
                if (mask != nullptr) score += simd::load(mask + i);
                const simd::Ints hidden = (last_keys < key_positions[key]) |
                                          (first_keys > key_positions[key]) | (own_groups != key_groups[key]);
                score = hidden ? Floats(-kInfinity) : score;
                most = score > most ? score : most;
                simd::store(scores + i, score);
              }
              most = most == -kInfinity ? Floats{} : most;
              Floats sum = 0;
              for (int64_t i = column; i < seen * width; i += width) {
                const Floats weight = simd::exp_of_negative(simd::load(scores + i) - most);
                sum += weight;
                simd::store(scores + i, weight);
              }
              sum = sum == 0.0F ? Floats(1) : sum;
              const Floats share = 1.0F / sum;
              for (int64_t i = column; i < seen * width; i += width)
                simd::store(scores + i, simd::load(scores + i) * share);
              for (int64_t i = (seen * width) + column; i < keys * width; i += width)
                simd::store(scores + i, 0);
              if (logsumexp != nullptr)
                simd::store(logsumexp + column, most + __builtin_elementwise_log(sum), count);
            });
  }

  const Attention& attention_;
  const std::vector<AttentionRow>& rows_;
  int64_t width_;
  int64_t row_ = 0;
  int64_t head_ = 0;
  int64_t first_query_ = 0;
  int64_t first_key_ = 0;
  int64_t queries_ = 0;
  int64_t keys_ = 0;
  Panels columns_;
  Buffer scores_;
  /// The mask, and later the gradients of the scores.
  Buffer extra_;
  Buffer kept_;
};

/// Calls `visit(block, panels, row, head)` for each row and each head of the keys. The panels have room for a
/// row's keys. Rows differ in length, so each thread gets some heads of all of them.
void for_each_head(const Attention& attention, const std::vector<AttentionRow>& rows, const auto& visit) {
  parallel_for(std::ssize(rows) * attention.key.size(1), attention.queries * attention.keys * 4,
               [&](int64_t begin, int64_t end) {
                 Block block(attention, rows);
                 const Panels panels(attention.keys, attention.key.size(3));
                 for (int64_t row = 0; row < std::ssize(rows); ++row) {
                   for (int64_t head = 0; head < attention.key.size(1); ++head) {
                     const int64_t item = (head * std::ssize(rows)) + row;
                     if (item >= begin && item < end) visit(block, panels, row, head);
                   }
                 }
               });
}

}  // namespace

bool Attention::is_plain() const {
  const auto fits = [&](const at::Tensor& tensor) {
    return is_plain_float(tensor) && tensor.dim() == 4 && tensor.size(0) == query.size(0) &&
           tensor.size(3) == query.size(3);
  };
  const auto is_absent_or_fits = [](const at::Tensor& pairs) {
    return !pairs.defined() || (is_plain_float(pairs) && pairs.dim() == 4);
  };
  return fits(query) && fits(key) && fits(value) && key.sizes() == value.sizes() &&
         query.size(1) % key.size(1) == 0 && is_absent_or_fits(mask) && is_absent_or_fits(keep);
}

std::tuple<at::Tensor, at::Tensor> tiled_attention(const Attention& attention) {
  const at::Tensor& query = attention.query;
  const std::vector<AttentionRow> rows = rows_of(attention);
  const int64_t group = query.size(1) / attention.key.size(1);
  at::Tensor out = new_heads_like(query);
  at::Tensor logsumexp = new_floats(query.sizes().slice(0, 3)).zero_();
  for_each_head(attention, rows, [&](Block& block, const Panels& values, int64_t row, int64_t shared_head) {
    const Tokens& queries = rows[row].queries;
    values.fill(head_of(attention.value, rows[row].keys, shared_head));
    for (int64_t head = shared_head * group; head < (shared_head + 1) * group; ++head) {
      const Output result = output_of(out, queries, head);
      float* sums = mutable_floats_of(logsumexp) + offset_of(logsumexp, queries, head);
      for (int64_t first = 0; first < queries.count(); first += block.width()) {
        if (block.compute(row, head, first, sums + first)) {
          block.combine(block.weights(), values, result);
        } else {
          clear(result.at(first, 0), std::min(block.width(), queries.count() - first), query.size(3));
        }
      }
    }
  });
  return {std::move(out), std::move(logsumexp)};
}

std::array<at::Tensor, 3> tiled_attention_backward(const Attention& attention, const at::Tensor& grad) {
  const at::Tensor& query = attention.query;
  const std::vector<AttentionRow> rows = rows_of(attention);
  const int64_t group = query.size(1) / attention.key.size(1);
  const int64_t depth = query.size(3);
  std::array<at::Tensor, 3> results = {query, attention.key, attention.value};
  const bool dense_rows =
      std::ranges::all_of(results, [](const at::Tensor& part) { return part.stride(3) == 1; });
  if (!dense_rows || query.sizes() != attention.key.sizes() || !replace_with_parts_of_a_new_whole(results)) {
    for (at::Tensor& result : results) result = new_heads_like(result);
  }
  for_each_head(attention, rows, [&](Block& block, const Panels& all_keys, int64_t row, int64_t shared_head) {
    const auto& [queries, keys, end_of_visible] = rows[row];
    const Panels by_query(block.width(), depth);
    all_keys.fill(head_of(attention.key, keys, shared_head));
    Output key_grads = output_of(results[1], keys, shared_head);
    Output value_grads = output_of(results[2], keys, shared_head);
    key_grads.accumulate = value_grads.accumulate = true;
    for (const Output& sums : {key_grads, value_grads}) clear(sums, keys.count(), depth);
    for (int64_t head = shared_head * group; head < (shared_head + 1) * group; ++head) {
      const Output query_grads = output_of(results[0], queries, head);
      for (int64_t first = 0; first < queries.count(); first += block.width()) {
        const Matrix grads = head_of(grad, queries, head).row_block(first, block.width());
        if (!block.compute(row, head, first, nullptr)) {
          clear(query_grads.at(first, 0), grads.rows, depth);
          continue;
        }
        const Matrix scores = block.score_gradients(grads);
        by_query.fill(grads);
        multiply_panels(block.weights(), by_query, depth, value_grads.at(block.first_key(), 0));
        by_query.fill(head_of(query, queries, head).row_block(first, block.width()));
        multiply_panels(scores, by_query, depth, key_grads.at(block.first_key(), 0));
        block.combine(scores, all_keys, query_grads);
      }
    }
  });
  return results;
}

}  // namespace baton
