#pragma once

#include <cstdint>

// The hashes behind every random number. `Word` is an unsigned integer, a vector of them, or a value in a
// kernel that is being generated.

namespace baton {

/// The binary digits of a random number in float32.
inline constexpr int kDrawnDigits = 24;

// Both are below 2^31, so that a product with a word fits ATen's signed 64-bit integers.
inline constexpr std::uint32_t kFirstMultiplier = 0x21f0aaad;
inline constexpr std::uint32_t kSecondMultiplier = 0x735a2d97;

/// SplitMix64's step, on 64 bits.
template <typename Word>
Word absorb(const Word& state, const Word& value) {
  const Word first = (state ^ value) + 0x9e3779b97f4a7c15;
  const Word second = (first ^ (first >> 30U)) * 0xbf58476d1ce4e5b9;
  const Word third = (second ^ (second >> 27U)) * 0x94d049bb133111eb;
  return third ^ (third >> 31U);
}

/// On 32 bits.
template <typename Word>
[[gnu::always_inline]] inline Word scramble(const Word& x) {
  const Word first = (x ^ (x >> 16U)) * kFirstMultiplier;
  const Word second = (first ^ (first >> 15U)) * kSecondMultiplier;
  return second ^ (second >> 15U);
}

/// What all random numbers of a step start from.
inline std::uint64_t random_state(std::uint64_t seed, std::int64_t step) {
  return absorb<std::uint64_t>(absorb<std::uint64_t>(seed, 0), step);
}

}  // namespace baton
