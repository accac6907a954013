#include "runtime/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/kernels/joining.h"
#include "runtime/kernels/tensors.h"
#include "runtime/kernels/vector_math.h"

// Scores are kept with a row for each key and a column for each of a block of queries. So a softmax runs down
// the lanes of vectors, and a causal block simply has fewer rows.

namespace baton {
namespace {

using simd::Floats;
using simd::lanes;
using std::int64_t;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Matrix head_of(const at::Tensor& tensor, int64_t head) {
  const int64_t heads = tensor.size(1);
  return {floats_of(tensor) + (head / heads * tensor.stride(0)) + (head % heads * tensor.stride(1)),
          tensor.size(2), tensor.size(3), tensor.stride(2), tensor.stride(3)};
}

Output output_of(const at::Tensor& tensor, int64_t head) {
  const int64_t heads = tensor.size(1);
  return {mutable_floats_of(tensor) + (head / heads * tensor.stride(0)) + (head % heads * tensor.stride(1)),
          tensor.stride(2)};
}

/// [B, H, L, D] that lies as [B, L, H, D], which is how the next linear layer wants it.
at::Tensor new_heads_like(const at::Tensor& like) {
  const int64_t width = like.size(1) * like.size(3);
  return new_floats(like.sizes(), {like.size(2) * width, like.size(3), width, 1});
}

/// One thread's room for the probabilities of a block of queries.
class Block {
 public:
  Block(const Attention& attention, const at::Tensor& mask)
      : attention_(attention),
        mask_(mask),
        width_(attention.causal && attention.query.size(2) <= 256 ? 32 : 64),
        columns_(attention.query.size(3), width_),
        scores_(Buffer::zeros(attention.key.size(2) * width_)),
        extra_(Buffer::zeros(attention.key.size(2) * width_)) {}

  int64_t width() const { return width_; }
  Matrix probabilities() const { return {scores_.data(), keys_, queries_, width_}; }

  /// `logsumexp`, if not null, gets one number for each query of the block.
  void compute(int64_t head, int64_t first, float* logsumexp) {
    const Matrix queries = head_of(attention_.query, head).row_block(first, width_);
    const Matrix keys = head_of(attention_.key, head);
    queries_ = queries.rows;
    keys_ = attention_.causal ? std::min(keys.rows, first + queries_) : keys.rows;
    multiply_transposed(keys, queries, scores_.data());
    if (mask_.defined()) {
      write_transposed(head_of(mask_, head).row_block(first, width_).column_block(0, keys_),
                       {extra_.data(), width_});
    }
    softmax(first, logsumexp);
  }

  /// The gradient of the scores, given that of the block's output.
  Matrix score_gradients(int64_t head, const Matrix& grad) {
    multiply_transposed(head_of(attention_.value, head), grad, extra_.data());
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

 private:
  void multiply_transposed(const Matrix& by_key, const Matrix& by_query, float* result) const {
    columns_.fill(by_query.transposed());
    multiply_panels(by_key.row_block(0, keys_), columns_, queries_, {result, width_});
  }

  void softmax(int64_t first, float* logsumexp) const {
    simd::vectorised([=, scores = scores_.data(), mask = mask_.defined() ? extra_.data() : nullptr,
                      keys = keys_, width = width_, queries = queries_, causal = attention_.causal,
                      scale = static_cast<float>(attention_.scale)]() BATON_INLINE {
      for (int64_t column = 0; column < queries; column += lanes) {
        const int64_t seen = causal ? std::min(keys, first + column + lanes) : keys;
        const simd::Ints last_keys = simd::lane_numbers() + static_cast<int>(causal ? first + column : keys);
        Floats most = -kInfinity;
        for (int64_t key = 0, i = column; key < seen; ++key, i += width) {
          Floats score = simd::load(scores + i) * scale;
          if (mask != nullptr) score += simd::load(mask + i);
          score = last_keys < static_cast<int>(key) ? Floats(-kInfinity) : score;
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
        for (int64_t i = (seen * width) + column; i < keys * width; i += width) simd::store(scores + i, 0);
        if (logsumexp != nullptr)
          simd::store(logsumexp + column, most + __builtin_elementwise_log(sum), queries - column);
      }
    });
  }

  const Attention& attention_;
  const at::Tensor& mask_;
  int64_t width_;
  int64_t queries_ = 0;
  int64_t keys_ = 0;
  Panels columns_;
  Buffer scores_;
  /// The mask, and later the gradients of the scores.
  Buffer extra_;
};

at::Tensor full_mask(const Attention& attention) {
  if (!attention.mask.defined()) return {};
  const at::Tensor& query = attention.query;
  const int64_t keys = attention.key.size(2);
  const bool dense = attention.mask.size(3) == keys && attention.mask.stride(3) == 1;
  return (dense ? attention.mask : attention.mask.expand({-1, -1, -1, keys}).contiguous())
      .expand({query.size(0), query.size(1), query.size(2), keys});
}

}  // namespace

bool Attention::is_plain() const {
  const auto fits = [&](const at::Tensor& tensor) {
    return is_plain_float(tensor) && tensor.dim() == 4 && tensor.size(0) == query.size(0) &&
           tensor.size(1) == query.size(1) && tensor.size(3) == query.size(3);
  };
  return fits(query) && fits(key) && fits(value) && key.size(2) == value.size(2) &&
         (!mask.defined() || (is_plain_float(mask) && mask.dim() == 4));
}

std::tuple<at::Tensor, at::Tensor> tiled_attention(const Attention& attention) {
  const at::Tensor& query = attention.query;
  const at::Tensor mask = full_mask(attention);
  const int64_t length = query.size(2);
  const int64_t depth = query.size(3);
  at::Tensor out = new_heads_like(query);
  at::Tensor logsumexp = new_floats(query.sizes().slice(0, 3));
  parallel_for(query.size(0) * query.size(1), length * attention.key.size(2) * 4,
               [&](int64_t begin, int64_t end) {
                 Block block(attention, mask);
                 const Panels values(attention.value.size(2), depth);
                 for (int64_t head = begin; head < end; ++head) {
                   values.fill(head_of(attention.value, head));
                   for (int64_t first = 0; first < length; first += block.width()) {
                     block.compute(head, first, mutable_floats_of(logsumexp) + (head * length) + first);
                     multiply_panels(block.probabilities().transposed(), values, depth,
                                     output_of(out, head).at(first, 0));
                   }
                 }
               });
  return {std::move(out), std::move(logsumexp)};
}

std::array<at::Tensor, 3> tiled_attention_backward(const Attention& attention, const at::Tensor& grad) {
  const at::Tensor& query = attention.query;
  const at::Tensor mask = full_mask(attention);
  const int64_t length = query.size(2);
  const int64_t depth = query.size(3);
  const int64_t key_count = attention.key.size(2);
  std::array<at::Tensor, 3> results = {query, attention.key, attention.value};
  const bool dense_rows =
      std::ranges::all_of(results, [](const at::Tensor& part) { return part.stride(3) == 1; });
  if (!dense_rows || !replace_with_parts_of_a_new_whole(results)) {
    for (at::Tensor& result : results) result = new_heads_like(result);
  }
  parallel_for(query.size(0) * query.size(1), length * key_count * 8, [&](int64_t begin, int64_t end) {
    Block block(attention, mask);
    const Panels keys(key_count, depth);
    const Panels rows(block.width(), depth);
    for (int64_t head = begin; head < end; ++head) {
      keys.fill(head_of(attention.key, head));
      Output key_grads = output_of(results[1], head);
      Output value_grads = output_of(results[2], head);
      for (int64_t key = attention.causal ? length : key_count; key < key_count; ++key) {
        for (const Output& unseen : {key_grads, value_grads})
          std::fill_n(unseen.at(key, 0).data, depth, 0.0F);
      }
      // The last block sees the most keys, so it goes first and overwrites.
      for (int64_t first = round_up(length, block.width()) - block.width(); first >= 0;
           first -= block.width()) {
        const Matrix grads = head_of(grad, head).row_block(first, block.width());
        block.compute(head, first, nullptr);
        rows.fill(grads);
        multiply_panels(block.probabilities(), rows, depth, value_grads);
        const Matrix scores = block.score_gradients(head, grads);
        rows.fill(head_of(query, head).row_block(first, block.width()));
        multiply_panels(scores, rows, depth, key_grads);
        multiply_panels(scores.transposed(), keys, depth, output_of(results[0], head).at(first, 0));
        key_grads.accumulate = value_grads.accumulate = true;
      }
    }
  });
  return results;
}

}  // namespace baton
