#include "runtime/engine/kernels/random.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <numbers>

#include "runtime/engine/kernels/simd.h"
#include "runtime/program/random_numbers.h"

namespace baton {
namespace {

constexpr std::int64_t word_mask = 0xffffffff;

/// Two words for each sample, as [2, samples, 1].
at::Tensor sample_keys(const RandomNumbers& draws, int stream) {
  at::Tensor keys = at::empty({2, draws.samples, 1}, at::kLong);
  auto* words = keys.mutable_data_ptr<std::int64_t>();
  const std::uint64_t state = absorb<std::uint64_t>(
      absorb<std::uint64_t>(random_state(draws.seed, draws.step), draws.operation), stream);
  for (std::int64_t sample = 0; sample < draws.samples; ++sample) {
    const std::uint64_t key = absorb<std::uint64_t>(
        state, draws.sample_numbers.empty() ? draws.first_sample + sample : draws.sample_numbers[sample]);
    words[sample] = static_cast<std::uint32_t>(key);
    words[draws.samples + sample] = static_cast<std::uint32_t>(key >> 32U);
  }
  return keys;
}

at::Tensor scramble_words(at::Tensor x) {
  x = x.bitwise_xor(x.bitwise_right_shift(16)).mul_(std::int64_t{kFirstMultiplier}).bitwise_and_(word_mask);
  x = x.bitwise_xor(x.bitwise_right_shift(15)).mul_(std::int64_t{kSecondMultiplier}).bitwise_and_(word_mask);
  return x.bitwise_xor(x.bitwise_right_shift(15));
}

/// Float32 in [0, 1), with `digits` binary digits.
at::Tensor portable_uniform(const RandomNumbers& draws, int stream, int digits, c10::Device device) {
  const at::Tensor keys = sample_keys(draws, stream).to(device, at::kLong, /*non_blocking=*/true);
  const at::Tensor starts =
      draws.starts.empty() ? keys.new_zeros({1}) : at::tensor(draws.starts).to(device, /*non_blocking=*/true);
  const at::Tensor places =
      (starts.unsqueeze(1) + at::arange(draws.outer * draws.inner / starts.numel(), keys.options()))
          .view({draws.outer, 1, draws.inner});
  const at::Tensor words =
      scramble_words(scramble_words((places + keys[0]).bitwise_and_(word_mask)).bitwise_xor_(keys[1]));
  return words.bitwise_right_shift(32 - digits).to(at::kFloat).mul_(std::ldexp(1.0, -digits));
}

/// Gives `finish(u)` for each of `portable_uniform`'s values.
template <class Finish>
at::Tensor vectorised_uniform(const RandomNumbers& draws, int stream, int digits, Finish finish) {
  const at::Tensor keys = sample_keys(draws, stream);
  at::Tensor result = at::empty({draws.outer, draws.samples, draws.inner}, at::kFloat);
  const auto* words = keys.const_data_ptr<std::int64_t>();
  auto* out = result.mutable_data_ptr<float>();
  const std::int64_t samples = draws.samples;
  const std::int64_t* starts = draws.starts.empty() ? nullptr : draws.starts.data();
  const std::int64_t runs = starts != nullptr ? std::ssize(draws.starts) / draws.outer : 1;
  const std::int64_t inner = draws.inner / runs;
  const float unit = std::ldexp(1.0F, -digits);
  simd::for_items(draws.outer * samples * runs, inner, [=](std::int64_t line) BATON_INLINE {
    const std::int64_t sample = line / runs % samples;
    const std::int64_t run = (line / runs / samples * runs) + (line % runs);
    const std::int64_t start = words[sample] + (starts != nullptr ? starts[run] : run * inner);
    const auto key = static_cast<std::uint32_t>(words[samples + sample]);
    simd::for_vectors(0, inner, [=](std::int64_t index, std::int64_t count) BATON_INLINE {
      const simd::Words places = __builtin_convertvector(simd::lane_numbers(), simd::Words) +
                                 static_cast<std::uint32_t>(start + index);
      const simd::Words kept = scramble(scramble(places) ^ key) >> static_cast<std::uint32_t>(32 - digits);
      const auto value = __builtin_convertvector(__builtin_convertvector(kept, simd::Ints), simd::Floats);
      simd::store(out + (line * inner) + index, finish(value * unit), count);
    });
  });
  return result;
}

/// With more digits than the type has, a value could round up to 1.
int digits_of(c10::ScalarType type) {
  if (type == at::kHalf) return 11;
  return type == at::kBFloat16 ? 8 : kDrawnDigits;
}

double dropout_scale(const RandomNumbers& draws) {
  return draws.probability < 1 ? 1 / (1 - draws.probability) : 0;
}

template <class Uniform>
at::Tensor transform(const RandomNumbers& draws, c10::ScalarType type, const Uniform& uniform) {
  if (draws.distribution == Distribution::uniform) return uniform(0, digits_of(type)).to(type);
  if (draws.distribution == Distribution::bernoulli) {
    return uniform(0, kDrawnDigits).lt(static_cast<float>(draws.probability)).to(type);
  }
  if (draws.distribution == Distribution::dropout) {
    const at::Tensor kept = uniform(0, kDrawnDigits).ge(static_cast<float>(draws.probability));
    return kept.to(c10::promoteTypes(type, at::kFloat)).mul_(dropout_scale(draws)).to(type);
  }
  // Box and Muller's transform.
  const at::Tensor radius = uniform(0, kDrawnDigits).neg_().log1p_().mul_(-2).sqrt_();
  return uniform(1, kDrawnDigits).mul_(2 * std::numbers::pi).cos_().mul_(radius).to(type);
}

}  // namespace

at::Tensor draw_portably(const RandomNumbers& draws, const at::TensorOptions& options) {
  return transform(draws, options.dtype().toScalarType(), [&](int stream, int digits) {
    return portable_uniform(draws, stream, digits, options.device());
  });
}

at::Tensor draw(const RandomNumbers& draws, const at::TensorOptions& options) {
  if (!options.device().is_cpu()) return draw_portably(draws, options);
  const c10::ScalarType type = options.dtype().toScalarType();
  if (draws.distribution == Distribution::dropout && type == at::kFloat) {
    const auto probability = static_cast<float>(draws.probability);
    const auto scale = static_cast<float>(dropout_scale(draws));
    return vectorised_uniform(draws, 0, kDrawnDigits, [=](simd::Floats value) BATON_INLINE {
      return value >= probability ? simd::Floats(scale) : simd::Floats{};
    });
  }
  return transform(draws, type, [&](int stream, int digits) {
    return vectorised_uniform(draws, stream, digits, [](simd::Floats value) BATON_INLINE { return value; });
  });
}

}  // namespace baton
