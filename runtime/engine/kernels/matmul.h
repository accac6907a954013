#pragma once

#include <cstdint>

#include "runtime/engine/kernels/matrix.h"

namespace baton {

/// Up to this many rows on the left, a matmul reads its right operand where it lies: packing it would
/// cost more than it saves.
inline constexpr std::int64_t kFewRows = 64;

/// c = a b, on the rank's threads. No size may be 0. `packed` is null, or holds all of `b`.
void multiply(const Matrix& a, const Matrix& b, const Output& c, const Panels* packed = nullptr);

/// The same, with `b` upcast as it is packed.
void multiply(const Matrix& a, const NarrowMatrix& b, const Output& c);

}  // namespace baton
