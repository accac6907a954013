#include "runtime/engine/kernels/half_product.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "runtime/engine/kernels/matmul.h"
#include "runtime/engine/kernels/parallel.h"
#include "runtime/engine/kernels/simd.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton {
namespace {

/// A block's panels and its sums stay in the second-level cache together.
constexpr std::int64_t kBlockColumns = 256;
/// Bounds the float32 copy of the left operand.
constexpr std::int64_t kBlockElements = 1 << 22;
constexpr std::int64_t kMostBlockRows = 12 * kLeftPanelWidth;

NarrowMatrix narrow_matrix_of(const at::Tensor& tensor) {
  return {static_cast<const std::uint16_t*>(tensor.const_data_ptr()), tensor.size(0), tensor.size(1),
          tensor.stride(0), tensor.size(1) == 1 ? 1 : tensor.stride(1)};
}

/// Its rows are an odd number of cache lines apart, so that the matmul reads it where it lies.
at::Tensor widened_rows(const at::Tensor& narrow) {
  constexpr std::int64_t kLine = 16;
  return new_floats(narrow.sizes(), {(divide_up(narrow.size(1), kLine) | 1) * kLine, 1}).copy_(narrow);
}

}  // namespace

bool lacks_half_instructions(const at::Tensor& a, const at::Tensor& b) {
  if (!a.is_cpu() || a.dtype() != b.dtype() || a.numel() == 0 || b.numel() == 0) return false;
  const bool avx512 = simd::instruction_set() == simd::InstructionSet::avx512;
  return (a.scalar_type() == at::kBFloat16 && !simd::multiplies_bf16()) ||
         (a.scalar_type() == at::kHalf && !(avx512 && __builtin_cpu_supports("avx512fp16")));
}

at::Tensor multiply_in_float32(
    const at::Tensor& a, std::int64_t width, const at::Tensor& bias,
    c10::function_ref<void(const Matrix&, std::int64_t, std::int64_t, const Output&)> multiply_block) {
  const at::Tensor product = at::empty({a.size(0), width}, a.options());
  const at::Tensor wide_bias = bias.defined() ? bias.to(at::kFloat) : bias;
  const std::int64_t most_rows = std::clamp(kBlockElements / a.size(1), kLeftPanelWidth, kMostBlockRows);
  const std::int64_t rows = divide_up(a.size(0), divide_up(a.size(0), most_rows));
  const std::int64_t columns = kBlockColumns * thread_count();
  for (std::int64_t row = 0; row < a.size(0); row += rows) {
    const at::Tensor left = widened_rows(a.slice(0, row, row + rows));
    for (std::int64_t column = 0; column < width; column += columns) {
      const at::Tensor sum = new_floats({left.size(0), std::min(columns, width - column)});
      multiply_block(
          matrix_of(left), column, sum.size(1),
          {mutable_floats_of(sum), sum.size(1), bias.defined() ? floats_of(wide_bias) + column : nullptr});
      product.slice(0, row, row + rows).slice(1, column, column + columns).copy_(sum);
    }
  }
  return product;
}

at::Tensor multiply_upcast(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  return multiply_in_float32(
      a, b.size(1), bias, [&](const Matrix& left, std::int64_t first, std::int64_t count, const Output& sum) {
        const at::Tensor right = b.narrow(1, first, count);
        if (b.scalar_type() == at::kBFloat16) {
          multiply(left, narrow_matrix_of(right), sum);
        } else {
          multiply(left, matrix_of(right.to(at::kFloat)), sum);
        }
      });
}

}  // namespace baton
