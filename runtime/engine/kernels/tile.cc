#include "runtime/engine/kernels/tile.h"

#include <immintrin.h>

#include <algorithm>
#include <utility>

#include "runtime/engine/kernels/buffer.h"
#include "runtime/engine/kernels/simd.h"

namespace baton {
namespace {

using simd::Floats;
using simd::lanes;

/// With 6 rows, that fills 24 of AVX-512's 32 registers. One vector fills 12 of AVX2's 16.
constexpr int kMostVectors = 4;

template <int Rows, int Vectors>
BATON_INLINE inline void finish(const Tile& tile, const Floats (&sums)[Rows][Vectors], std::int64_t last) {
  const float* bias = tile.bias;
  const bool accumulate = tile.accumulate;
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    float* c = tile.c[row];
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      const std::int64_t count = vector + 1 < Vectors ? lanes : last;
      Floats sum = sums[row][vector];
      if (bias != nullptr) sum += simd::load(bias + (vector * lanes), count);
      if (accumulate) sum += simd::load(c + (vector * lanes), count);
      simd::store(c + (vector * lanes), sum, count);
    }
  }
}

struct OfFloats {
  BATON_INLINE static void add(Floats& sum, float factor, const Floats& right) { sum += factor * right; }
};

struct OfPairs {
  // It cannot be forced inline, since only its caller's caller has the instruction.
  BATON_AVX512_BF16 static void add(Floats& sum, float factor, const Floats& right) {
    sum = _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, Floats(factor)),
                           __builtin_bit_cast(__m512bh, right));
  }
};

/// What that instruction does, for any CPU.
struct OfWidenedPairs {
  BATON_INLINE static void add(Floats& sum, float factor, const Floats& right) {
    constexpr std::uint32_t kUpper = 0xFFFF0000;
    const auto a = __builtin_bit_cast(simd::Words, Floats(factor));
    const auto b = __builtin_bit_cast(simd::Words, right);
    sum += __builtin_bit_cast(Floats, a & kUpper) * __builtin_bit_cast(Floats, b & kUpper);
    sum += __builtin_bit_cast(Floats, a << 16U) * __builtin_bit_cast(Floats, b << 16U);
  }
};

/// `Sparse`: each step of A lies in another cache line, which the CPU does not fetch early enough by itself.
template <int Rows, int Vectors, bool Sparse = false, class Product = OfFloats>
BATON_INLINE inline void multiply(Tile& tile) {
  Floats sums[Rows][Vectors];
  const float* a[Rows];
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    a[row] = tile.a[row];
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      sums[row][vector] = 0;
      if (Vectors > 1 || tile.columns == lanes) __builtin_prefetch(tile.c[row] + (vector * lanes), 1, 2);
    }
  }
  const std::int64_t a_step = tile.a_step;
  const std::int64_t b_step = tile.b_step;
  const std::int64_t ahead_step = tile.lookahead.bytes;
  std::uintptr_t ahead = ahead_step != 0 ? tile.lookahead.address : reinterpret_cast<std::uintptr_t>(&tile);
  for (const Run& run : tile.runs) {
    const float* b = tile.b + run.b;
    std::int64_t place = run.a;
    for (std::int64_t left = run.length; left > 0; --left) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie beyond any object.
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      if (Sparse) __builtin_prefetch(a[Rows - 1] + place + (8 * a_step));
      Floats right[Vectors];
#pragma unroll
      for (int vector = 0; vector < Vectors; ++vector) right[vector] = simd::load(b + (vector * lanes));
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const float factor = a[row][place];
#pragma unroll
        for (int vector = 0; vector < Vectors; ++vector)
          Product::add(sums[row][vector], factor, right[vector]);
      }
      place += a_step;
      b += b_step;
      ahead += ahead_step;
    }
  }
  tile.lookahead.address = ahead;
  const std::int64_t last = tile.columns - ((Vectors - 1) * lanes);
  if (last == lanes) {
    finish(tile, sums, lanes);
  } else {
    finish(tile, sums, last & (lanes - 1));
  }
}

/// For exactly `Width` columns, as in layers with few channels, where whole vectors would be mostly waste.
template <int Rows, int Width>
BATON_INLINE inline void multiply_narrow(Tile& tile) {
  simd::Vector<float, Width> sums[Rows] = {};
  const std::int64_t a_step = tile.a_step;
  const std::int64_t b_step = tile.b_step;
  for (const Run& run : tile.runs) {
    const float* b = tile.b + run.b;
    std::int64_t place = run.a;
    for (std::int64_t left = run.length; left > 0; --left, place += a_step, b += b_step) {
      const auto right = simd::load_exactly<Width>(b);
#pragma unroll
      for (int row = 0; row < Rows; ++row) sums[row] += tile.a[row][place] * right;
    }
  }
  const float* bias = tile.bias;
  const bool accumulate = tile.accumulate;
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    if (bias != nullptr) sums[row] += simd::load_exactly<Width>(bias);
    if (accumulate) sums[row] += simd::load_exactly<Width>(tile.c[row]);
    simd::store_exactly(tile.c[row], sums[row]);
  }
}

template <int Rows, int Vectors>
BATON_AVX512 void multiply_with_avx512(Tile& tile) {
  if (Vectors == kMostVectors && tile.a_step >= lanes) return multiply<Rows, Vectors, true>(tile);
  multiply<Rows, Vectors>(tile);
}

template <int Rows, int Vectors>
BATON_AVX512_BF16 void multiply_pairs(Tile& tile) {
  multiply<Rows, Vectors, false, OfPairs>(tile);
}

template <int Rows, int Vectors>
void multiply_upcast_pairs(Tile& tile) {
  multiply<Rows, Vectors, false, OfWidenedPairs>(tile);
}

template <int Rows>
BATON_AVX2 void multiply_with_avx2(Tile& tile) {
  multiply<Rows, 1>(tile);
}

template <int Rows, int Width>
BATON_AVX2 void multiply_narrow_with_avx2(Tile& tile) {
  multiply_narrow<Rows, Width>(tile);
}

template <int Rows>
void multiply_with_baseline(Tile& tile) {
  multiply<Rows, 1>(tile);
}

using KernelsByRows = std::array<void (*)(Tile&), kTileRows>;
using Kernels = std::array<KernelsByRows, (kMostVectors * lanes) + 1>;

/// By the columns, and then by the rows less one.
template <int... Row>
Kernels choose_kernels(std::integer_sequence<int, Row...>) {
  Kernels chosen{};
  chosen.fill({multiply_with_baseline<Row + 1>...});
  if (simd::instruction_set() == simd::InstructionSet::baseline) return chosen;
  chosen.fill({multiply_with_avx2<Row + 1>...});
  if (simd::instruction_set() == simd::InstructionSet::avx512) {
    const std::array by_vectors = {KernelsByRows{multiply_with_avx512<Row + 1, 1>...},
                                   KernelsByRows{multiply_with_avx512<Row + 1, 2>...},
                                   KernelsByRows{multiply_with_avx512<Row + 1, 3>...},
                                   KernelsByRows{multiply_with_avx512<Row + 1, 4>...}};
    for (std::int64_t columns = 1; columns < std::ssize(chosen); ++columns)
      chosen[columns] = by_vectors[(columns - 1) / lanes];
  }
  chosen[4] = {multiply_narrow_with_avx2<Row + 1, 4>...};
  chosen[8] = {multiply_narrow_with_avx2<Row + 1, 8>...};
  return chosen;
}

const Kernels kernels = choose_kernels(std::make_integer_sequence<int, kTileRows>());

template <int Vectors, int... Row>
KernelsByRows choose_for_pairs(std::integer_sequence<int, Row...>) {
  return simd::multiplies_bf16() ? KernelsByRows{multiply_pairs<Row + 1, Vectors>...}
                                 : KernelsByRows{multiply_upcast_pairs<Row + 1, Vectors>...};
}

constexpr auto kRows = std::make_integer_sequence<int, kTileRows>();
/// By the vectors less one.
const std::array kernels_for_pairs = {choose_for_pairs<1>(kRows), choose_for_pairs<2>(kRows),
                                      choose_for_pairs<3>(kRows), choose_for_pairs<kMostVectors>(kRows)};

}  // namespace

std::int64_t tile_columns() {
  return simd::instruction_set() == simd::InstructionSet::avx512 ? kMostVectors * lanes : lanes;
}

bool tiles_fit_exactly(std::int64_t columns) {
  const std::int64_t last = columns % tile_columns();
  return last % lanes == 0 ||
         ((last == 4 || last == 8) && simd::instruction_set() != simd::InstructionSet::baseline);
}

void append(std::vector<Run>& runs, const Run& run, std::int64_t a_step, std::int64_t b_step) {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (run.a == last.a + (last.length * a_step) && run.b == last.b + (last.length * b_step)) {
      last.length += run.length;
      return;
    }
  }
  runs.push_back(run);
}

Lookahead Lookahead::over(const float* data, std::int64_t elements, std::int64_t steps) {
  constexpr std::int64_t cache_line = 64;
  const std::int64_t bytes =
      divide_up(elements * std::int64_t{sizeof(float)}, std::max<std::int64_t>(steps, 1));
  return {.address = reinterpret_cast<std::uintptr_t>(data), .bytes = std::min(bytes, cache_line)};
}

void compute(Tile& tile) {
  (tile.holds_pairs ? kernels_for_pairs[(tile.columns - 1) / lanes]
                    : kernels[tile.columns])[tile.rows - 1](tile);
}

}  // namespace baton
