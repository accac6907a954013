#include "runtime/kernels/half_product.h"

#include <ATen/ops/empty.h>

#include "runtime/kernels/matmul.h"
#include "runtime/kernels/tensors.h"

namespace baton {
namespace {

/// The most rows, columns and depth of a block.
constexpr std::int64_t kSide = 512;

}  // namespace

bool lacks_half_instructions(const at::Tensor& a, const at::Tensor& b) {
  if (!a.is_cpu() || a.dtype() != b.dtype() || a.numel() == 0 || b.numel() == 0) return false;
  return (a.scalar_type() == at::kBFloat16 && !__builtin_cpu_supports("avx512bf16")) ||
         (a.scalar_type() == at::kHalf && !__builtin_cpu_supports("avx512fp16"));
}

at::Tensor multiply_widened(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  const at::Tensor product = at::empty({a.size(0), b.size(1)}, a.options());
  const auto block = [](const at::Tensor& matrix, std::int64_t row, std::int64_t column) {
    return matrix.slice(0, row, row + kSide).slice(1, column, column + kSide);
  };
  for (std::int64_t row = 0; row < a.size(0); row += kSide) {
    for (std::int64_t column = 0; column < b.size(1); column += kSide) {
      const at::Tensor sum = new_floats(block(product, row, column).sizes());
      for (std::int64_t depth = 0; depth < a.size(1); depth += kSide) {
        multiply(matrix_of(block(a, row, depth).to(at::kFloat)),
                 matrix_of(block(b, depth, column).to(at::kFloat)),
                 {mutable_floats_of(sum), sum.size(1), nullptr, depth > 0});
      }
      if (bias.defined()) sum.add_(bias.slice(-1, column, column + kSide));
      block(product, row, column).copy_(sum);
    }
  }
  return product;
}

}  // namespace baton
