#pragma once

#include <cstdint>

#include "runtime/engine/kernels/parallel.h"

// A kernel is written once, on vectors of 16 lanes, and compiled for each instruction set by being
// inlined into `vectorised`. So whatever it calls must be BATON_INLINE, and no vector crosses a call.
#pragma clang diagnostic ignored "-Wpsabi"
#define BATON_INLINE __attribute__((always_inline))
#define BATON_AVX512 \
  [[gnu::target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma"), clang::min_vector_width(512)]]
#define BATON_AVX512_BF16 \
  [[gnu::target("avx512bf16,avx512f,avx512dq,avx512bw,avx512vl,avx2,fma"), clang::min_vector_width(512)]]
#define BATON_AVX2 [[gnu::target("avx2,fma")]]

namespace baton::simd {

inline constexpr std::int64_t lanes = 16;

template <class Element, int Width>
using Vector = Element __attribute__((ext_vector_type(Width)));

using Floats = float __attribute__((ext_vector_type(lanes)));
using Ints = std::int32_t __attribute__((ext_vector_type(lanes)));
using Words = std::uint32_t __attribute__((ext_vector_type(lanes)));
using Mask = bool __attribute__((ext_vector_type(lanes)));

enum class InstructionSet : std::uint8_t { baseline, avx2, avx512 };

/// The best that this CPU has, and that LibTorch's ATEN_CPU_CAPABILITY allows.
InstructionSet instruction_set();
/// Whether that includes AVX-512's products of bf16 numbers.
bool multiplies_bf16();

BATON_INLINE inline Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }

/// Lanes from `count` on are zero.
BATON_INLINE inline Floats load(const float* from, std::int64_t count = lanes) {
  if (count >= lanes) {
    Floats whole;
    __builtin_memcpy(&whole, from, sizeof whole);
    return whole;
  }
  const Mask mask = __builtin_convertvector(lane_numbers() < static_cast<int>(count), Mask);
  return __builtin_masked_load(mask, from, Floats{});
}

/// A bf16 number, which is the upper half of a float.
using Narrow = std::uint16_t;

BATON_INLINE inline Floats load(const Narrow* from, std::int64_t count = lanes) {
  Vector<Narrow, lanes> halves{};
  if (count >= lanes) {
    __builtin_memcpy(&halves, from, sizeof halves);
  } else {
    const Mask mask = __builtin_convertvector(lane_numbers() < static_cast<int>(count), Mask);
    halves = __builtin_masked_load(mask, from, halves);
  }
  return __builtin_bit_cast(Floats, __builtin_convertvector(halves, Words) << 16);
}

BATON_INLINE inline void store(float* to, Floats value, std::int64_t count = lanes) {
  if (count >= lanes) {
    __builtin_memcpy(to, &value, sizeof value);
  } else {
    __builtin_masked_store(__builtin_convertvector(lane_numbers() < static_cast<int>(count), Mask), value,
                           to);
  }
}

/// Rounds to the nearest, and at a tie to the even one.
BATON_INLINE inline void store(Narrow* to, Floats value, std::int64_t count = lanes) {
  constexpr std::uint32_t kNan = 0x7FC0;
  const auto bits = __builtin_bit_cast(Words, value);
  const Words rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
  const auto halves = __builtin_convertvector((bits & 0x7FFFFFFFU) > 0x7F800000U ? Words(kNan) : rounded,
                                              Vector<Narrow, lanes>);
  if (count >= lanes) {
    __builtin_memcpy(to, &halves, sizeof halves);
  } else {
    __builtin_masked_store(__builtin_convertvector(lane_numbers() < static_cast<int>(count), Mask), halves,
                           to);
  }
}

template <int Width, class Element>
BATON_INLINE inline Vector<Element, Width> load_exactly(const Element* from) {
  Vector<Element, Width> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Element, class Value>
BATON_INLINE inline void store_exactly(Element* to, Value value) {
  __builtin_memcpy(to, &value, sizeof value);
}

/// Covers [0, count) with calls of `body<Width>(index)`. Before AVX-512, masks cost more than narrow vectors.
template <class Body>
BATON_INLINE inline void for_pieces(std::int64_t count, const Body& body) {
  std::int64_t index = 0;
  for (; index + lanes <= count; index += lanes) body.template operator()<lanes>(index);
  for (; index + 8 <= count; index += 8) body.template operator()<8>(index);
  for (; index + 4 <= count; index += 4) body.template operator()<4>(index);
  for (; index < count; ++index) body.template operator()<1>(index);
}

/// Calls `body(index, count)` for each vector of [begin, end). Only the last is short.
template <class Body>
BATON_INLINE inline void for_vectors(std::int64_t begin, std::int64_t end, const Body& body) {
  std::int64_t index = begin;
  for (; index + lanes <= end; index += lanes) body(index, lanes);
  if (index < end) body(index, end - index);
}

template <class Body>
BATON_AVX512 [[gnu::noinline]] void with_avx512(Body body) {
  body();
}

template <class Body>
BATON_AVX2 [[gnu::noinline]] void with_avx2(Body body) {
  body();
}

template <class Body>
[[gnu::noinline]] void with_baseline(Body body) {
  body();
}

/// Runs `body`, compiled for this CPU. Captures by value let the compiler keep them in registers.
template <class Body>
void vectorised(const Body& body) {
  switch (instruction_set()) {
    case InstructionSet::avx512:
      return with_avx512(body);
    case InstructionSet::avx2:
      return with_avx2(body);
    case InstructionSet::baseline:
      return with_baseline(body);
  }
}

/// Calls `body(item)` for each item of [0, count), vectorised and on the rank's threads.
template <class Body>
void for_items(std::int64_t count, std::int64_t cost, const Body& body) {
  parallel_for(count, cost, [&](std::int64_t begin, std::int64_t end) {
    vectorised([=]() BATON_INLINE {
      for (std::int64_t item = begin; item < end; ++item) body(item);
    });
  });
}

/// Calls `body(index, count)` for each vector of `elements` floats, vectorised and on the rank's threads.
template <class Body>
void for_elements(std::int64_t elements, const Body& body) {
  parallel_for((elements + lanes - 1) / lanes, lanes, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t last = end * lanes < elements ? end * lanes : elements;
    vectorised([=]() BATON_INLINE { for_vectors(begin * lanes, last, body); });
  });
}

}  // namespace baton::simd
