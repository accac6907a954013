// A vector of channels at a time, through all tokens.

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

/// The operands or their gradients, with `rate` as [states, channels].
struct Arrays {
  explicit Arrays(const Tensors& x)
      : input(mutable_floats_of(x[0])),
        delta(mutable_floats_of(x[1])),
        rate(mutable_floats_of(x[2])),
        key(mutable_floats_of(x[3])),
        query(mutable_floats_of(x[4])) {}

  float *input, *delta, *rate, *key, *query;
};

struct Scan {
  Scan(const Tensors& operands, const Tensor& all_starts)
      : x(operands),
        starts(all_starts.const_data_ptr<bool>()),
        tokens(all_starts.numel()),
        length(all_starts.size(1)),
        states(operands[2].size(0)),
        channels(operands[2].size(1)) {}

  int64_t state_size() const { return states * lanes; }
  BATON_INLINE int64_t count() const { return std::min(lanes, channels - channel); }
  BATON_INLINE int64_t at(int64_t row) const { return (row * channels) + channel; }
  BATON_INLINE Floats load(const float* array, int64_t row) const {
    return simd::load(array + at(row), count());
  }
  BATON_INLINE bool is_start(int64_t token) const { return starts[token] || token % length == 0; }

  /// Gives the token's result. `decays` may be null.
  BATON_INLINE Floats advance(int64_t token, const float* before, float* after, float* decays) const {
    constexpr float kLargestExponent = 88;
    constexpr int64_t kAhead = 4;
    __builtin_prefetch(x.input + at(std::min(token + kAhead, tokens - 1)));
    __builtin_prefetch(x.delta + at(std::min(token + kAhead, tokens - 1)));
    const Floats input = load(x.input, token);
    const Floats delta = load(x.delta, token);
    const bool goes_on = !is_start(token);
    Floats out{};
    for (int64_t i = 0; i < states; ++i) {
      const Floats exponent = delta * load(x.rate, i);
      const Floats decay =
          simd::exp_of_negative(exponent > kLargestExponent ? Floats(kLargestExponent) : exponent);
      Floats state = input * x.key[(token * states) + i];
      if (goes_on) state += decay * simd::load(before + (i * lanes));
      simd::store(after + (i * lanes), state);
      if (decays != nullptr) simd::store(decays + (i * lanes), decay);
      out += state * x.query[(token * states) + i];
    }
    return out;
  }

  BATON_INLINE void forward(float* out) const {
    const Buffer state(state_size());
    for (int64_t token = 0; token < tokens; ++token)
      simd::store(out + at(token), advance(token, state.data(), state.data(), nullptr), count());
  }

  BATON_INLINE void backward(const float* grad, const Arrays& grads) const {
    const int64_t size = state_size();
    const int64_t runs = divide_up(tokens, kRun);
    const Buffer kept = Buffer::zeros(runs * size);
    for (int64_t token = 0; token < (runs - 1) * kRun; ++token) {
      float* after = kept.data() + (((token / kRun) + 1) * size);
      advance(token, token % kRun == 0 ? after - size : after, after, nullptr);
    }
    const Buffer history((kRun + 1) * size);
    const Buffer decays(kRun * size);
    // The gradients of the state and of the rate, and a token's terms of those of its key and its query.
    const Buffer sums = Buffer::zeros(4 * size);
    for (int64_t run = runs - 1; run >= 0; --run) {
      const int64_t first = run * kRun;
      const int64_t last = std::min(kRun, tokens - first) - 1;
      std::copy_n(kept.data() + (run * size), size, history.data());
      for (int64_t i = 0; i <= last; ++i)
        advance(first + i, history.data() + (i * size), history.data() + ((i + 1) * size),
                decays.data() + (i * size));
      for (int64_t i = last; i >= 0; --i)
        go_back(first + i, load(grad, first + i), history.data() + (i * size), decays.data() + (i * size),
                sums.data(), grads);
    }
    for (int64_t i = 0; i < states; ++i)
      simd::store(grads.rate + at(i), simd::load(sums.data() + size + (i * lanes)), count());
  }

  /// The state after the token follows that `before` it.
  BATON_INLINE void go_back(int64_t token, Floats of_out, const float* before, const float* decays,
                            float* sums, const Arrays& grads) const {
    const int64_t size = state_size();
    const Floats input = load(x.input, token);
    const Floats delta = load(x.delta, token);
    const bool goes_on = !is_start(token);
    Floats of_input{};
    Floats of_delta{};
    for (int64_t i = 0; i < states; ++i) {
      float* own = sums + (i * lanes);
      const Floats of_state = simd::load(own) + (of_out * x.query[(token * states) + i]);
      of_input += of_state * x.key[(token * states) + i];
      simd::store(own + (2 * size), of_state * input);
      simd::store(own + (3 * size), of_out * simd::load(before + size + (i * lanes)));
      const Floats earlier = goes_on ? of_state * simd::load(decays + (i * lanes)) : Floats{};
      simd::store(own, earlier);
      if (!goes_on) continue;
      const Floats of_exponent = earlier * simd::load(before + (i * lanes));
      of_delta += of_exponent * load(x.rate, i);
      simd::store(own + size, simd::load(own + size) + (of_exponent * delta));
    }
    simd::store(grads.input + at(token), of_input, count());
    simd::store(grads.delta + at(token), of_delta, count());
    simd::add_row_sums(sums + (2 * size), states, grads.key + (token * states));
    simd::add_row_sums(sums + (3 * size), states, grads.query + (token * states));
  }

  Arrays x;
  const bool* starts;
  int64_t tokens, length, states, channels;
  /// The first of those at hand.
  int64_t channel = 0;
};

/// Calls `body(scan, part)` for each vector of channels. One thread takes all of a part.
template <class Body>
void for_channels(Tensors x, const Tensor& starts, const Body& body) {
  x[2] = x[2].t().contiguous();
  const Scan all(x, starts);
  const int64_t vectors = divide_up(all.channels, lanes);
  const int64_t parts = thread_count();
  simd::for_items(parts, x[0].numel() * all.states / parts, [=](int64_t part) BATON_INLINE {
    Scan scan = all;
    for (int64_t vector = part * vectors / parts; vector < (part + 1) * vectors / parts; ++vector) {
      scan.channel = vector * lanes;
      body(scan, part);
    }
  });
}

Tensor forward(const Tensors& x, const Tensor& starts) {
  const Tensor out = new_floats(x[0].sizes());
  for_channels(x, starts,
               [to = mutable_floats_of(out)](const Scan& scan, int64_t) BATON_INLINE { scan.forward(to); });
  return out;
}

Tensors backward(const Tensor& grad, const Tensors& x, const Tensor& starts) {
  const std::array<int64_t, 2> by_part = {thread_count(), x[3].numel()};
  const Tensors grads = {new_floats(x[0].sizes()), new_floats(x[0].sizes()),
                         new_floats({x[2].size(1), x[2].size(0)}), x[3].new_zeros(by_part),
                         x[4].new_zeros(by_part)};
  for_channels(x, starts,
               [=, from = floats_of(grad), all = Arrays(grads)](const Scan& scan, int64_t part) BATON_INLINE {
                 Arrays own = all;
                 own.key += part * by_part[1];
                 own.query += part * by_part[1];
                 scan.backward(from, own);
               });
  return {grads[0], grads[1], grads[2].t(), grads[3].sum(0).view_as(x[3]), grads[4].sum(0).view_as(x[4])};
}

}  // namespace

const Kernel kSelectiveScan = {forward, backward};

}  // namespace baton::scans
