#include "runtime/data/batches.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace baton {

std::span<const std::int64_t> RowOrder::rows_of(std::int64_t step) {
  if (epoch_of(step) != epoch_) begin_epoch(epoch_of(step));
  return std::span(order_).subspan(first_of(step), count_of(step));
}

void RowOrder::begin_epoch(std::int64_t epoch) {
  epoch_ = epoch;
  order_.resize(settings_.rows);
  std::iota(order_.begin(), order_.end(), 0);
  if (!settings_.shuffle) return;
  // The standard fixes this generator's output, but not that of std::shuffle or of the distributions.
  constexpr std::uint64_t kOddSpread = 0x9E3779B97F4A7C15;
  std::mt19937_64 generator(settings_.seed + (static_cast<std::uint64_t>(epoch) * kOddSpread));
  for (std::size_t left = order_.size(); left > 1; --left) {
    std::swap(order_[left - 1], order_[generator() % left]);
  }
}

at::Tensor gather_rows(const at::Tensor& array, std::span<const std::int64_t> rows) {
  at::DimVector shape(array.sizes());
  shape[0] = std::ssize(rows);
  at::Tensor batch(at::detail::empty_cpu(shape, array.scalar_type()));
  const std::int64_t row_bytes = static_cast<std::int64_t>(array.nbytes()) / array.size(0);
  const auto* from = static_cast<const char*>(array.const_data_ptr());
  auto* to = static_cast<char*>(batch.mutable_data_ptr());
  for (const std::int64_t row : rows) to = std::copy_n(from + (row * row_bytes), row_bytes, to);
  return batch;
}

}  // namespace baton
