// Token by token, which takes half the multiplications of the chunked form. The columns of a state are
// independent, so a strip of them stays in the cache.

#include <ATen/ATen.h>

#include "runtime/engine/kernels/row_sums.h"
#include "runtime/engine/kernels/scans.h"
#include "runtime/engine/kernels/tensors.h"
#include "runtime/engine/kernels/vector_math.h"

namespace baton::scans {
namespace {

using at::Tensor;
using simd::Floats;
using simd::lanes;
using std::int64_t;

/// The backward pass keeps the state before each such run of tokens, and all states of one run.
constexpr int64_t kRun = 16;

/// One head's vector for each token.
struct Column {
  Column() = default;
  /// Consecutive heads share one where `tensor` has fewer than `heads`.
  Column(const Tensor& tensor, int64_t head, int64_t heads) {
    if (!tensor.defined()) return;
    step = tensor.numel() / (tensor.size(0) * tensor.size(1));
    data = mutable_floats_of(tensor) + (head / (heads / tensor.size(2)) * (step / tensor.size(2)));
  }

  BATON_INLINE float* operator[](int64_t token) const { return data + (token * step); }

  float* data = nullptr;
  int64_t step = 0;
};

/// A head's operands, or their gradients.
struct Head {
  Head(const Tensors& x, int64_t head)
      : query(x[0], head, x[2].size(2)),
        key(x[1], head, x[2].size(2)),
        value(x[2], head, x[2].size(2)),
        decay(x[3], head, x[2].size(2)),
        beta(x[4], head, x[2].size(2)) {}

  Column query, key, value, decay, beta;
};

/// Of one strip: a row of its state, or a token's values.
template <int Vectors>
struct Row {
  BATON_INLINE static Row load(const float* from, int64_t count = Vectors * lanes) {
    Row row{};
    for (int i = 0; i < Vectors; ++i) {
      if (count > i * lanes) row.parts[i] = simd::load(from + (i * lanes), count - (i * lanes));
    }
    return row;
  }
  BATON_INLINE void store(float* to, int64_t count = Vectors * lanes) const {
    for (int i = 0; i < Vectors; ++i) {
      if (count > i * lanes) simd::store(to + (i * lanes), parts[i], count - (i * lanes));
    }
  }
  BATON_INLINE Row times(float factor) const {
    Row row;
    for (int i = 0; i < Vectors; ++i) row.parts[i] = parts[i] * factor;
    return row;
  }
  BATON_INLINE Row plus(float factor, const Row& other) const {
    Row row;
    for (int i = 0; i < Vectors; ++i) row.parts[i] = parts[i] + (other.parts[i] * factor);
    return row;
  }
  /// Its lanes are yet to be added up.
  BATON_INLINE Floats dot(const Row& other) const {
    Floats sum = parts[0] * other.parts[0];
    for (int i = 1; i < Vectors; ++i) sum += parts[i] * other.parts[i];
    return sum;
  }

  Floats parts[Vectors];
};

/// Some columns of one head's state, over one sequence. `head.decay` is no logarithm.
template <int Vectors>
struct Strip {
  using Values = Row<Vectors>;
  static constexpr int64_t kWidth = Vectors * lanes;

  int64_t state_size() const { return rows * kWidth; }

  /// The value less what the decayed state already gives for the key.
  BATON_INLINE Values error_at(int64_t token, const float* state) const {
    Values error = Values::load(head.value[token] + column, columns);
    const float* key = head.key[token];
    const float* decay = head.decay[token];
    for (int64_t i = 0; i < rows && head.beta.data != nullptr; ++i)
      error = error.plus(-key[i] * decay[i * decay_step], Values::load(state + (i * kWidth)));
    return error;
  }

  BATON_INLINE float beta_at(int64_t token) const {
    return head.beta.data != nullptr ? *head.beta[token] : 1;
  }

  /// Gives the token's result, if `Reads`.
  template <bool Reads>
  BATON_INLINE Values advance(int64_t token, const Values& error, const float* before, float* after) const {
    const Values update = error.times(beta_at(token));
    const float* query = head.query[token];
    const float* key = head.key[token];
    const float* decay = head.decay[token];
    Values out{};
    for (int64_t i = 0; i < rows; ++i) {
      const Values row =
          Values::load(before + (i * kWidth)).times(decay[i * decay_step]).plus(key[i], update);
      row.store(after + (i * kWidth));
      if constexpr (Reads) out = out.plus(query[i], row);
    }
    return out;
  }

  BATON_INLINE void forward(const Column& out) const {
    const Buffer state = Buffer::zeros(state_size());
    for (int64_t token = first; token < end; ++token)
      advance<true>(token, error_at(token, state.data()), state.data(), state.data())
          .store(out[token] + column, columns);
  }

  BATON_INLINE void backward(const Column& grad, const Head& grads) const {
    const int64_t size = state_size();
    // Long sequences have two levels of checkpoints, so that their memory grows with the root of the length.
    const int64_t span = kRun * std::max<int64_t>(64, std::llround(std::sqrt((end - first) / kRun)));
    const Buffer of_spans(divide_up(end - first, span) * size);
    const Buffer of_runs(divide_up(std::min(span, end - first), kRun) * size);
    const Buffer states((kRun + 1) * size);
    const Buffer errors(kRun * kWidth);
    const Buffer sums(3 * rows * lanes);
    const Buffer of_state = Buffer::zeros(size);
    std::fill_n(of_spans.data(), size, 0.0F);
    keep_states(first, end, span, of_spans.data());
    for (int64_t outer = divide_up(end - first, span) - 1; outer >= 0; --outer) {
      const int64_t from = first + (outer * span);
      const int64_t to = std::min(end, from + span);
      std::copy_n(of_spans.data() + (outer * size), size, of_runs.data());
      keep_states(from, to, kRun, of_runs.data());
      for (int64_t run = divide_up(to - from, kRun) - 1; run >= 0; --run) {
        const int64_t start = from + (run * kRun);
        const int64_t count = std::min(kRun, to - start);
        const auto state = [&](int64_t index) BATON_INLINE {
          return index == 0 ? of_runs.data() + (run * size) : states.data() + (index * size);
        };
        for (int64_t index = 0; index < count; ++index) {
          const Values error = error_at(start + index, state(index));
          error.store(errors.data() + (index * kWidth));
          advance<false>(start + index, error, state(index), state(index + 1));
        }
        for (int64_t index = count - 1; index >= 0; --index) {
          go_back(start + index, Values::load(grad[start + index] + column, columns),
                  Values::load(errors.data() + (index * kWidth)), state(index), of_state.data(), sums.data(),
                  grads);
        }
      }
    }
  }

  /// `kept` has the state before `from`, and gets that before every `step`th token after it.
  BATON_INLINE void keep_states(int64_t from, int64_t to, int64_t step, float* kept) const {
    for (; from + step < to; from += step, kept += state_size()) {
      for (int64_t token = from; token < from + step; ++token) {
        const float* before = token == from ? kept : kept + state_size();
        advance<false>(token, error_at(token, before), before, kept + state_size());
      }
    }
  }

  /// Takes `of_state` from the gradient of the state after the token to that of the state `before` it.
  BATON_INLINE void go_back(int64_t token, const Values& of_out, const Values& error, const float* before,
                            float* of_state, float* sums, const Head& grads) const {
    const float* query = head.query[token];
    const float* key = head.key[token];
    const float* decay = head.decay[token];
    const bool erases = head.beta.data != nullptr;
    const Values update = error.times(beta_at(token));
    Values of_update{};
    for (int64_t i = 0; i < rows; ++i)
      of_update = of_update.plus(key[i], Values::load(of_state + (i * kWidth)).plus(query[i], of_out));
    const Values of_value = of_update.times(beta_at(token));
    of_value.store(grads.value[token] + column, columns);
    if (erases) *grads.beta[token] += simd::sum_of(of_update.dot(error));
    const Values erased = erases ? of_value : Values{};
    const Floats through_update = update.dot(of_out);
    float* of_query = sums;
    float* of_key = sums + (rows * lanes);
    float* of_decay = sums + (2 * rows * lanes);
    Floats of_all_decays{};
    for (int64_t i = 0; i < rows; ++i) {
      const Values old = Values::load(before + (i * kWidth));
      const float kept = decay[i * decay_step];
      const Values after = Values::load(of_state + (i * kWidth)).plus(query[i], of_out);
      const Values earlier = after.plus(-key[i], erased).times(kept);
      earlier.store(of_state + (i * kWidth));
      simd::store(of_query + (i * lanes), (old.dot(of_out) * kept) + (through_update * key[i]));
      simd::store(of_key + (i * lanes), after.dot(update) - (old.dot(erased) * kept));
      const Floats own = earlier.dot(old);
      of_all_decays += own;
      simd::store(of_decay + (i * lanes), own);
    }
    simd::add_row_sums(of_query, rows, grads.query[token]);
    simd::add_row_sums(of_key, rows, grads.key[token]);
    if (decay_step == 0) {
      *grads.decay[token] += simd::sum_of(of_all_decays);
    } else {
      simd::add_row_sums(of_decay, rows, grads.decay[token]);
    }
  }

  Head head;
  int64_t rows = 0;
  /// 0 where all rows decay alike.
  int64_t decay_step = 0;
  int64_t first = 0;
  int64_t end = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

/// Calls `body(strip, head)`. One thread takes all strips of a head and sequence.
template <class Body>
void for_strips(Tensors x, const Tensor& starts, const Body& body) {
  x[3] = x[3].exp();
  std::vector<int64_t> bounds;
  const bool* is_start = starts.const_data_ptr<bool>();
  for (int64_t token = 0; token < starts.numel(); ++token) {
    if (is_start[token] || token % starts.size(1) == 0) bounds.push_back(token);
  }
  const int64_t sequences = std::ssize(bounds);
  bounds.push_back(starts.numel());
  const int64_t rows = x[1].size(3);
  const int64_t width = x[2].size(3);
  parallel_for(x[2].size(2) * sequences, starts.numel() / sequences * rows * width,
               [&](int64_t begin, int64_t end) {
                 for (int64_t item = begin; item < end; ++item) {
                   const int64_t head = item / sequences;
                   const auto run = [&]<int Vectors>(int64_t column) {
                     const Strip<Vectors> strip{Head(x, head),
                                                rows,
                                                x[3].size(3) > 1 ? 1 : 0,
                                                bounds[item % sequences],
                                                bounds[(item % sequences) + 1],
                                                column,
                                                std::min(Vectors * lanes, width - column)};
                     body(strip, head);
                     return Vectors * lanes;
                   };
                   const bool is_wide = simd::instruction_set() == simd::InstructionSet::avx512;
                   for (int64_t column = 0; column < width;)
                     column += is_wide && width - column > 2 * lanes ? run.template operator()<4>(column)
                                                                     : run.template operator()<1>(column);
                 }
               });
}

Tensor forward(const Tensors& x, const Tensor& starts) {
  const Tensor out = new_floats(x[2].sizes());
  for_strips(x, starts, [&](const auto& strip, int64_t head) {
    simd::vectorised([strip, to = Column(out, head, out.size(2))]() BATON_INLINE { strip.forward(to); });
  });
  return out;
}

Tensors backward(const Tensor& grad, const Tensors& x, const Tensor& starts) {
  const int64_t heads = x[2].size(2);
  const std::array of_keys = {starts.size(0), starts.size(1), heads, x[1].size(3)};
  Tensors grads = {x[0].new_zeros(of_keys), x[1].new_zeros(of_keys), new_floats(x[2].sizes()),
                   at::zeros_like(x[3]), x[4].defined() ? at::zeros_like(x[4]) : Tensor()};
  for_strips(x, starts, [&](const auto& strip, int64_t head) {
    simd::vectorised([strip, from = Column(grad, head, heads), to = Head(grads, head)]()
                         BATON_INLINE { strip.backward(from, to); });
  });
  for (const int shared : {0, 1}) {
    if (x[1].size(2) < heads) grads[shared] = grads[shared].unflatten(2, {x[1].size(2), -1}).sum(3);
  }
  return grads;
}

}  // namespace

const Kernel kLinearAttention = {forward, backward};

}  // namespace baton::scans
