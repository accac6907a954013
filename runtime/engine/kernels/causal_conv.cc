#include <ATen/ATen.h>

#include "runtime/engine/kernels/scans.h"
#include "runtime/engine/kernels/simd.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton::scans {
namespace {

using at::Tensor;
using simd::Floats;
using std::int64_t;

/// How many tokens each one sees, with itself.
std::vector<int64_t> reach_of(const Tensor& starts, int64_t taps) {
  std::vector<int64_t> reach(starts.numel());
  const bool* is_start = starts.const_data_ptr<bool>();
  for (int64_t token = 0; token < std::ssize(reach); ++token)
    reach[token] = is_start[token] || token % starts.size(1) == 0 ? 1 : std::min(taps, reach[token - 1] + 1);
  return reach;
}

/// As [taps, channels], with the token's own first.
Tensor taps_of(const Tensor& weight) { return weight.t().flip(0).contiguous(); }

template <class Element>
Element* elements_of(const Tensor& tensor) {
  return static_cast<Element*>(tensor.data_ptr());
}

template <class Element>
Tensor forward_in(const Tensors& x, const Tensor& starts) {
  const Tensor out = at::empty_like(x[0]);
  const Tensor taps = taps_of(x[1]);
  const int64_t channels = taps.size(1);
  const std::vector<int64_t> reach = reach_of(starts, taps.size(0));
  simd::for_items(starts.numel(), taps.numel(),
                  [=, reach = reach.data(), input = elements_of<Element>(x[0]), weight = floats_of(taps),
                   bias = floats_of(x[2]), to = elements_of<Element>(out)](int64_t token) BATON_INLINE {
                    simd::for_vectors(0, channels, [&](int64_t i, int64_t count) BATON_INLINE {
                      Floats sum = bias != nullptr ? simd::load(bias + i, count) : Floats{};
                      for (int64_t back = 0; back < reach[token]; ++back)
                        sum += simd::load(weight + (back * channels) + i, count) *
                               simd::load(input + ((token - back) * channels) + i, count);
                      simd::store(to + (token * channels) + i, sum, count);
                    });
                  });
  return out;
}

template <class Element>
Tensors backward_in(const Tensor& grad, const Tensors& x, const Tensor& starts) {
  const Tensor of_input = at::empty_like(x[0]);
  const Tensor taps = taps_of(x[1]);
  const int64_t width = taps.size(0);
  const int64_t channels = taps.size(1);
  const int64_t tokens = starts.numel();
  const int64_t parts = thread_count();
  const std::vector<int64_t> reach = reach_of(starts, width);
  // The bias comes after the taps.
  const Tensor by_part = taps.new_zeros({parts, width + 1, channels});
  simd::for_items(parts, tokens * taps.numel() / parts,
                  [=, reach = reach.data(), input = elements_of<Element>(x[0]), weight = floats_of(taps),
                   from = elements_of<Element>(grad), to = elements_of<Element>(of_input),
                   all_sums = mutable_floats_of(by_part)](int64_t part) BATON_INLINE {
                    float* sums = all_sums + (part * (width + 1) * channels);
                    for (int64_t token = part * tokens / parts; token < (part + 1) * tokens / parts;
                         ++token) {
                      int64_t readers = 1;
                      while (token + readers < tokens && reach[token + readers] > readers) ++readers;
                      simd::for_vectors(0, channels, [&](int64_t i, int64_t count) BATON_INLINE {
                        const auto add = [&](int64_t row, Floats term) BATON_INLINE {
                          simd::store(sums + (row * channels) + i,
                                      simd::load(sums + (row * channels) + i, count) + term, count);
                        };
                        const Floats own = simd::load(input + (token * channels) + i, count);
                        Floats sum{};
                        for (int64_t ahead = 0; ahead < readers; ++ahead) {
                          const Floats later = simd::load(from + ((token + ahead) * channels) + i, count);
                          sum += later * simd::load(weight + (ahead * channels) + i, count);
                          add(ahead, later * own);
                        }
                        add(width, simd::load(from + (token * channels) + i, count));
                        simd::store(to + (token * channels) + i, sum, count);
                      });
                    }
                  });
  const Tensor sums = by_part.sum(0);
  return {of_input, sums.narrow(0, 0, width).flip(0).t(), sums[width]};
}

Tensor forward(const Tensors& x, const Tensor& starts) {
  return (x[0].scalar_type() == at::kFloat ? forward_in<float> : forward_in<simd::Narrow>)(x, starts);
}

Tensors backward(const Tensor& grad, const Tensors& x, const Tensor& starts) {
  return (x[0].scalar_type() == at::kFloat ? backward_in<float> : backward_in<simd::Narrow>)(grad, x, starts);
}

}  // namespace

const Kernel kCausalConv = {forward, backward};

}  // namespace baton::scans
