#include "runtime/engine/executor/packed_weights.h"

#include <algorithm>

#include "runtime/engine/kernels/tensors.h"

namespace baton {

void PackedWeights::begin_step(const Program& program, const WeightStore& weights) {
  matrices_.clear();
  filters_.clear();
  ranges_.clear();
  for (std::size_t index = 0; index < weights.values.size(); ++index) {
    const at::Tensor& value = weights.values[index];
    // A buffer may be replaced within a step, and its address used again.
    if (program.weights[index].role == WeightRole::buffer || !is_plain_float(value)) continue;
    ranges_.emplace_back(floats_of(value), floats_of(value) + value.numel());
  }
  std::ranges::sort(ranges_);
}

bool PackedWeights::holds(const float* data) const {
  const auto range = std::ranges::upper_bound(ranges_, data, {}, &decltype(ranges_)::value_type::second);
  return range != ranges_.end() && std::ranges::less_equal()(range->first, data);
}

const Panels* PackedWeights::of_matrix(const Matrix& matrix) {
  if (!holds(matrix.data)) return nullptr;
  const auto [entry, is_new] = matrices_.try_emplace(matrix, matrix.rows, matrix.columns);
  if (is_new) entry->second.fill_in_parallel(matrix);
  return &entry->second;
}

const Panels* PackedWeights::of_filters(const float* filters, const Convolution& convolution) {
  if (!holds(filters)) return nullptr;
  const auto [entry, is_new] = filters_.try_emplace({filters, &convolution});
  if (is_new) entry->second = convolution.pack(filters);
  return &entry->second;
}

}  // namespace baton
