#include "runtime/engine/kernels/head_panels.h"

#include <algorithm>

#include "runtime/engine/kernels/vector_math.h"

namespace baton {

using simd::Floats;
using simd::lanes;
using std::int64_t;

HeadView::HeadView(const at::Tensor& tensor, const Tokens& tokens, int64_t head)
    : data_(const_cast<char*>(static_cast<const char*>(tensor.const_data_ptr())) +
            (tensor.element_size() * ((tokens.batch * tensor.stride(0)) + (head * tensor.stride(1)) +
                                      (tokens.first * tensor.stride(2))))),
      is_narrow_(tensor.scalar_type() == at::kBFloat16),
      stride_(tensor.stride(2)),
      count_(tokens.count()),
      depth_(tensor.size(3)) {}

HeadView HeadView::part(int64_t first, int64_t most) const {
  HeadView part = *this;
  part.data_ = static_cast<char*>(data_) + (first * stride_ * (is_narrow_ ? 2 : 4));
  part.count_ = std::min(most, count_ - first);
  return part;
}

void HeadView::store_rows(const float* rows, int64_t stride) const {
  simd::vectorised([=, *this]() BATON_INLINE {
    for (int64_t token = 0; token < count_; ++token) {
      for (int64_t column = 0; column < depth_; column += lanes)
        store(token, column, simd::load(rows + (token * stride) + column));
    }
  });
}

void HeadView::store_columns(const float* columns, int64_t stride) const {
  simd::vectorised([=, *this]() BATON_INLINE {
    simd::for_columns(columns, stride, depth_, count_,
                      [&](int64_t token, int64_t column, Floats values, int64_t /*count*/)
                          BATON_INLINE { store(token, column, values); });
  });
}

HeadPanels::HeadPanels(int64_t most_tokens, int64_t depth, bool in_pairs)
    : depth_(depth),
      in_pairs_(in_pairs),
      stride_((divide_up(depth, lanes) | 1) * lanes),
      by_token_(round_up(most_tokens, lanes) * stride_),
      by_depth_(in_pairs ? Buffer(round_up(most_tokens, lanes) / 2 * stride_) : Buffer()) {}

void HeadPanels::fill(const HeadView& head) {
  tokens_ = round_up(head.count(), lanes);
  simd::vectorised([head, rows = by_token_.data(), pairs = by_depth_.data(), tokens = tokens_,
                    stride = stride_]() BATON_INLINE {
    for (int64_t token = 0; token < tokens; token += 2) {
      float* row = rows + (token * stride);
      for (int64_t column = 0; column < head.depth(); column += lanes) {
        const Floats first = head.load(token, column);
        const Floats second = head.load(token + 1, column);
        if (pairs == nullptr) {
          simd::store(row + column, first);
          simd::store(row + stride + column, second);
          continue;
        }
        store_as_pairs(row, column, first);
        store_as_pairs(row + stride, column, second);
        simd::store(pairs + (token / 2 * stride) + column, pairs_of(first, second));
      }
    }
  });
}

void HeadPanels::transpose_into(float* columns, int64_t stride) const {
  simd::vectorised([=, this]() BATON_INLINE {
    simd::for_columns(by_token_.data(), stride_, tokens_, words_for(depth_, in_pairs_),
                      [&](int64_t word, int64_t token, Floats values, int64_t /*count*/)
                          BATON_INLINE { simd::store(columns + (word * stride) + token, values); });
  });
}

}  // namespace baton
