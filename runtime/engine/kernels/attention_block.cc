#include "runtime/engine/kernels/attention_block.h"

#include <algorithm>
#include <limits>

#include "runtime/engine/kernels/tensors.h"
#include "runtime/engine/kernels/tile.h"
#include "runtime/engine/kernels/vector_math.h"

namespace baton {
namespace {

using simd::Floats;
using simd::lanes;
using std::int64_t;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kWidth = kBlockQueries;

/// C = A B, or with `output.accumulate` C += A B. The columns of `a` and the rows of `b` are words.
void multiply_words(const Matrix& a, const float* b, int64_t b_stride, int64_t columns, const Output& output,
                    bool in_pairs) {
  const Run run{.length = a.columns};
  Tile tile{.a_step = a.column_stride,
            .b_step = b_stride,
            .runs = {&run, 1},
            .accumulate = output.accumulate,
            .holds_pairs = in_pairs};
  for (int64_t column = 0; column < columns; column += tile.columns) {
    tile.columns = std::min(tile_columns(), columns - column);
    tile.b = b + column;
    for (int64_t row = 0; row < a.rows; row += tile.rows) {
      tile.rows = next_tile_rows(a.rows - row);
      for (int own = 0; own < tile.rows; ++own) {
        tile.a[own] = a.data + ((row + own) * a.row_stride);
        tile.c[own] = output.at(row + own, column).data;
      }
      compute(tile);
    }
  }
}

BATON_INLINE inline Floats larger(Floats one, Floats other) { return one > other ? one : other; }
BATON_INLINE inline Floats finite_or_zero(Floats most) { return most == -kInfinity ? Floats{} : most; }

/// For two keys' rows of a matrix that is summed over the keys. It may overwrite their own places.
BATON_INLINE inline void store_two(float* column, int64_t key, Floats first, Floats second, bool in_pairs) {
  if (in_pairs) return simd::store(column + (key / 2 * kWidth), pairs_of(first, second));
  simd::store(column + (key * kWidth), first);
  simd::store(column + ((key + 1) * kWidth), second);
}

}  // namespace

QueryBlock::QueryBlock(const Attention& attention, Scores& room, bool in_pairs)
    : attention_(attention),
      room_(room),
      in_pairs_(in_pairs),
      depth_(attention.query.size(3)),
      queries_(kWidth, depth_, in_pairs),
      gradients_(kWidth, depth_, in_pairs),
      transposed_queries_(depth_ * kWidth),
      transposed_gradients_(depth_ * kWidth),
      sums_(depth_ * kWidth) {}

HeadView QueryBlock::view_of(const at::Tensor& tensor) const {
  return HeadView(tensor, row_->queries, head_).part(range_.first, range_.count);
}

void QueryBlock::begin(const AttentionRow& row, int64_t row_number, int64_t head, const QueryRange& range) {
  row_ = &row;
  row_number_ = row_number;
  head_ = head;
  range_ = range;
  columns_ = round_up(range.count, lanes);
  for (int64_t column = 0; column < columns_; ++column) {
    const int64_t query = range.first + std::min(column, range.count - 1);
    positions_[column] = row.queries.positions[query];
    groups_[column] = row.queries.groups[query];
  }
  queries_.fill(view_of(attention_.query));
  queries_.transpose_into(transposed_queries_.data(), kWidth);
  std::fill_n(sums_.data(), depth_ * kWidth, 0.0F);
  references_.fill(-kInfinity);
  totals_.fill(0);
}

bool QueryBlock::compute_scores(const KeyPanels& panels, int64_t first_key) {
  first_key_ = std::max(first_key, range_.first_key);
  keys_ = std::min(first_key + kBlockKeys, range_.end_of_keys) - first_key_;
  if (keys_ <= 0) return false;
  float* scores = room_.scores.data();
  multiply_words(
      {panels.keys.by_token(first_key_), keys_, words_for(depth_, in_pairs_), panels.keys.stride()},
      transposed_queries_.data(), kWidth, columns_, {scores, kWidth}, in_pairs_);
  scale_ = static_cast<float>(attention_.scale);
  if (attention_.mask.defined() || scale_ <= 0 || !sees_all_keys()) hide_keys();
  // The keys are taken two at a time.
  if (keys_ % 2 != 0) std::fill_n(scores + (keys_ * kWidth), columns_, -kInfinity);
  return true;
}

bool QueryBlock::sees_all_keys() const {
  const auto is_of_first_group = [&](std::int32_t group) { return group == groups_[0]; };
  const std::vector<std::int32_t>& positions = row_->keys.positions;
  return positions[first_key_ + keys_ - 1] <= positions_[0] + attention_.ahead &&
         positions[first_key_] >= positions_[columns_ - 1] - attention_.behind &&
         std::ranges::all_of(std::span(groups_).first(columns_), is_of_first_group) &&
         std::ranges::all_of(std::span(row_->keys.groups).subspan(first_key_, keys_), is_of_first_group);
}

void QueryBlock::hide_keys() {
  simd::vectorised([this, scores = room_.scores.data(), mask = fetch(attention_.mask), keys = keys_,
                    key_positions = row_->keys.positions.data() + first_key_,
                    key_groups = row_->keys.groups.data() + first_key_,
                    scale = std::exchange(scale_, 1)]() BATON_INLINE {
    for (int64_t column = 0; column < columns_; column += lanes) {
      const simd::Ints groups = simd::load_exactly<lanes>(groups_.data() + column);
      const simd::Ints positions = simd::load_exactly<lanes>(positions_.data() + column);
      const simd::Ints first_keys = positions - static_cast<int>(attention_.behind);
      const simd::Ints last_keys = positions + static_cast<int>(attention_.ahead);
      for (int64_t key = 0, i = column; key < keys; ++key, i += kWidth) {
        Floats score = simd::load(scores + i) * scale;
        if (mask != nullptr) score += simd::load(mask + i);
        const simd::Ints hidden = (last_keys < key_positions[key]) | (first_keys > key_positions[key]) |
                                  (groups != key_groups[key]);
        simd::store(scores + i, hidden ? Floats(-kInfinity) : score);
      }
    }
  });
}

const float* QueryBlock::fetch(const at::Tensor& pairs) const {
  if (!pairs.defined()) return nullptr;
  const auto step = [&](int axis) { return pairs.size(axis) == 1 ? 0 : pairs.stride(axis); };
  const float* start = floats_of(pairs) + (row_number_ * step(0)) + (head_ * step(1));
  const int64_t query_step = step(2);
  const int64_t key_step = step(3);
  const auto queries = std::span(positions_).first(range_.count);
  const auto keys = std::span(row_->keys.positions).subspan(first_key_, keys_);
  float* result = room_.factors.data();
  // What the mask has left beyond the last key and query must not become a factor.
  std::fill_n(result, round_up(keys_, 2) * kWidth, 0.0F);
  if (key_step == 1 && queries.back() - queries[0] < range_.count && keys.back() - keys[0] < keys_) {
    write_transposed({start + (queries[0] * query_step) + keys[0], range_.count, keys_, query_step},
                     {result, kWidth});
    return result;
  }
  for (int64_t query = 0; query < range_.count; ++query) {
    for (int64_t key = 0; key < keys_; ++key)
      result[(key * kWidth) + query] = start[(queries[query] * query_step) + (keys[key] * key_step)];
  }
  return result;
}

void QueryBlock::add_to_sums(const HeadPanels& by_key, const float* factors) {
  multiply_words({by_key.by_depth(first_key_), depth_, words_for(keys_, in_pairs_), 1, by_key.stride()},
                 factors, kWidth, columns_, {sums_.data(), kWidth, nullptr, true}, in_pairs_);
}

void QueryBlock::attend(const KeyPanels& panels, int64_t first_key) {
  if (!compute_scores(panels, first_key)) return;
  simd::vectorised([this, keep = fetch(attention_.keep), keys = keys_, scale = scale_, in_pairs = in_pairs_,
                    sums = sums_.data(), depth = depth_]() BATON_INLINE {
    for (int64_t column = 0; column < columns_; column += lanes) {
      float* scores = room_.scores.data() + column;
      Floats even = -kInfinity;
      Floats odd = -kInfinity;
      for (int64_t i = 0; i < keys * kWidth; i += 2 * kWidth) {
        even = larger(simd::load(scores + i), even);
        odd = larger(simd::load(scores + i + kWidth), odd);
      }
      const Floats before = simd::load(references_.data() + column);
      const Floats most = larger(larger(even, odd) * scale, before);
      const Floats reference = finite_or_zero(most);
      const Floats shrinking = simd::exp_of_negative(before - reference);
      Floats total = simd::load(totals_.data() + column) * shrinking;
      for (int64_t key = 0, i = 0; key < keys; key += 2, i += 2 * kWidth) {
        Floats first = simd::exp_of_negative((simd::load(scores + i) * scale) - reference);
        Floats second = simd::exp_of_negative((simd::load(scores + i + kWidth) * scale) - reference);
        total += first + second;
        if (keep != nullptr) {
          first *= simd::load(keep + column + i);
          second *= simd::load(keep + column + i + kWidth);
        }
        store_two(scores, key, first, second, in_pairs);
      }
      simd::store(references_.data() + column, most);
      simd::store(totals_.data() + column, total);
      for (int64_t i = column; i < depth * kWidth; i += kWidth)
        simd::store(sums + i, simd::load(sums + i) * shrinking);
    }
  });
  add_to_sums(panels.values, room_.scores.data());
}

void QueryBlock::finish(const at::Tensor& out, float* references, float* shares) {
  simd::vectorised([=, this, sums = sums_.data()]() BATON_INLINE {
    simd::for_vectors(0, range_.count, [&](int64_t column, int64_t count) BATON_INLINE {
      Floats total = simd::load(totals_.data() + column);
      total = total == 0.0F ? Floats(1) : total;
      const Floats share = 1.0F / total;
      for (int64_t i = column; i < depth_ * kWidth; i += kWidth)
        simd::store(sums + i, simd::load(sums + i) * share);
      const Floats most = finite_or_zero(simd::load(references_.data() + column));
      simd::store(references + column, shares != nullptr ? most : most + __builtin_elementwise_log(total),
                  count);
      if (shares != nullptr) simd::store(shares + column, share, count);
    });
  });
  view_of(out).store_columns(sums_.data(), kWidth);
}

void QueryBlock::begin_backward(const at::Tensor& grad, const at::Tensor& out, const float* references,
                                const float* shares) {
  gradients_.fill(view_of(grad));
  gradients_.transpose_into(transposed_gradients_.data(), kWidth);
  references_.fill(0);
  deltas_.fill(0);
  std::copy_n(references, range_.count, references_.begin());
  shares != nullptr ? std::copy_n(shares, range_.count, totals_.begin())
                    : std::fill_n(totals_.begin(), range_.count, 1.0F);
  simd::vectorised([this, grads = view_of(grad), outs = view_of(out)]() BATON_INLINE {
    for (int64_t query = 0; query < range_.count; ++query) {
      Floats sum = 0;
      for (int64_t column = 0; column < depth_; column += lanes)
        sum += grads.load(query, column) * outs.load(query, column);
      deltas_[query] = simd::sum_of(sum);
    }
  });
}

void QueryBlock::add_gradients(const KeyPanels& panels, int64_t first_key) {
  if (!compute_scores(panels, first_key)) return;
  const int64_t stride = panels.keys.stride();
  float* scores = room_.scores.data();
  float* grads = room_.gradients.data();
  multiply_words({panels.values.by_token(first_key_), keys_, words_for(depth_, in_pairs_), stride},
                 transposed_gradients_.data(), kWidth, columns_, {grads, kWidth}, in_pairs_);
  if (keys_ % 2 != 0) std::fill_n(grads + (keys_ * kWidth), columns_, 0.0F);
  float* weights = in_pairs_ ? room_.narrow_weights.data() : scores;
  float* slopes = in_pairs_ ? room_.narrow_gradients.data() : grads;
  simd::vectorised([=, this, keep = fetch(attention_.keep), keys = keys_, scale = scale_,
                    in_pairs = in_pairs_, whole_scale = static_cast<float>(attention_.scale)]() BATON_INLINE {
    for (int64_t column = 0; column < columns_; column += lanes) {
      const Floats reference = simd::load(references_.data() + column);
      const Floats share = simd::load(totals_.data() + column);
      const Floats delta = simd::load(deltas_.data() + column);
      const auto slope_at = [&](int64_t row) BATON_INLINE {
        Floats weight =
            simd::exp_of_negative((simd::load(scores + row + column) * scale) - reference) * share;
        const Floats kept = keep != nullptr ? simd::load(keep + row + column) : Floats(1);
        const Floats slope = weight * whole_scale * ((simd::load(grads + row + column) * kept) - delta);
        weight *= kept;
        if (in_pairs) {
          store_as_pairs(weights + row, column, weight);
          store_as_pairs(slopes + row, column, slope);
        } else {
          simd::store(weights + row + column, weight);
        }
        return slope;
      };
      for (int64_t key = 0; key < keys; key += 2) {
        const Floats first = slope_at(key * kWidth);
        store_two(grads + column, key, first, slope_at((key + 1) * kWidth), in_pairs);
      }
    }
  });
  const auto add_to_keys = [&](const float* factors, const HeadPanels& by_query, const Buffer& sums) {
    multiply_words({factors, keys_, words_for(range_.count, in_pairs_), kWidth}, by_query.by_depth(0), stride,
                   round_up(depth_, lanes), {sums.data() + (first_key_ * stride), stride, nullptr, true},
                   in_pairs_);
  };
  add_to_keys(weights, gradients_, panels.value_gradients);
  add_to_keys(slopes, queries_, panels.key_gradients);
  add_to_sums(panels.keys, grads);
}

void QueryBlock::finish_backward(const at::Tensor& query_gradients) {
  view_of(query_gradients).store_columns(sums_.data(), kWidth);
}

}  // namespace baton
