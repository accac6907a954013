#include "runtime/engine/kernels/normalization.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>

#include "runtime/engine/kernels/column_sums.h"
#include "runtime/engine/kernels/tensors.h"
#include "runtime/engine/kernels/vector_math.h"

namespace baton {
namespace {

using simd::Floats;
using simd::load;
using std::int64_t;

at::Tensor tensor_of(const std::vector<double>& values, c10::IntArrayRef sizes) {
  at::Tensor tensor = new_floats(sizes);
  std::ranges::copy(values, mutable_floats_of(tensor));
  return tensor;
}

std::vector<double> plain_column_sums(const float* data, int64_t rows, int64_t columns) {
  return column_sums<1>(rows, columns,
                        [=](Floats* sums, int64_t row, int64_t column, int64_t count)
                            BATON_INLINE { sums[0] += load(data + (row * columns) + column, count); })[0];
}

/// Calls `body(index, column, count)` for each vector of a dense matrix.
template <class Body>
void for_matrix(int64_t rows, int64_t columns, const Body& body) {
  simd::for_items(rows, columns, [=](int64_t row) BATON_INLINE {
    simd::for_vectors(0, columns, [&](int64_t column, int64_t count) BATON_INLINE {
      body((row * columns) + column, column, count);
    });
  });
}

}  // namespace

at::Tensor sum_rows(const at::Tensor& dense, int64_t columns) {
  // Short rows are taken several to a vector.
  const int64_t together =
      simd::lanes % columns == 0 && dense.numel() % simd::lanes == 0 ? simd::lanes : columns;
  std::vector<double> sums = plain_column_sums(floats_of(dense), dense.numel() / together, together);
  for (int64_t column = columns; column < together; ++column) sums[column % columns] += sums[column];
  sums.resize(columns);
  return tensor_of(sums, {columns});
}

std::array<at::Tensor, 3> layer_norm(const at::Tensor& input, int64_t axes, const at::Tensor& weight,
                                     const at::Tensor& bias, double eps) {
  c10::DimVector row_sizes(input.sizes());
  std::fill(row_sizes.end() - axes, row_sizes.end(), 1);
  std::array<at::Tensor, 3> results = {new_floats(input.sizes()), new_floats(row_sizes),
                                       new_floats(row_sizes)};
  const int64_t rows = results[1].numel();
  const int64_t columns = input.numel() / rows;
  simd::for_items(
      rows, columns,
      [=, all = floats_of(input), weights = floats_of(weight), biases = floats_of(bias),
       out = mutable_floats_of(results[0]), means = mutable_floats_of(results[1]),
       inverses = mutable_floats_of(results[2])](int64_t row) BATON_INLINE {
        const float* x = all + (row * columns);
        Floats sum = 0;
        simd::for_vectors(0, columns,
                          [&](int64_t i, int64_t count) BATON_INLINE { sum += load(x + i, count); });
        const float mean = simd::sum_of(sum) / static_cast<float>(columns);
        Floats squares = 0;
        simd::for_vectors(0, columns, [&](int64_t i, int64_t count) BATON_INLINE {
          const Floats centred = simd::padded(load(x + i, count) - mean, count, 0);
          squares += centred * centred;
        });
        const float inverse =
            1 / std::sqrt((simd::sum_of(squares) / static_cast<float>(columns)) + static_cast<float>(eps));
        simd::for_vectors(0, columns, [&](int64_t i, int64_t count) BATON_INLINE {
          Floats y = (load(x + i, count) - mean) * inverse;
          if (weights != nullptr) y *= load(weights + i, count);
          if (biases != nullptr) y += load(biases + i, count);
          simd::store(out + (row * columns) + i, y, count);
        });
        means[row] = mean;
        inverses[row] = inverse;
      });
  return results;
}

std::array<at::Tensor, 3> layer_norm_backward(const at::Tensor& grad, const at::Tensor& input, int64_t axes,
                                              const at::Tensor& mean, const at::Tensor& inverse_deviation,
                                              const at::Tensor& weight, std::array<bool, 3> wanted) {
  const c10::IntArrayRef weight_sizes = input.sizes().slice(input.dim() - axes);
  const int64_t columns = c10::multiply_integers(weight_sizes);
  const int64_t rows = input.numel() / columns;
  const auto normal = [=, x = floats_of(input), means = floats_of(mean),
                       inverses = floats_of(inverse_deviation)](int64_t row, int64_t column,
                                                                int64_t count) BATON_INLINE {
    return simd::padded((load(x + (row * columns) + column, count) - means[row]) * inverses[row], count, 0);
  };
  const float* grads = floats_of(grad);
  std::array<at::Tensor, 3> results;
  if (wanted[1] || wanted[2]) {
    const auto totals = column_sums<2>(
        rows, columns, [=](Floats* sums, int64_t row, int64_t column, int64_t count) BATON_INLINE {
          const Floats g = load(grads + (row * columns) + column, count);
          sums[0] += g * normal(row, column, count);
          sums[1] += g;
        });
    results[1] = tensor_of(totals[0], weight_sizes);
    results[2] = tensor_of(totals[1], weight_sizes);
  }
  if (!wanted[0]) return results;
  results[0] = is_disposable(grad) ? grad : new_floats(input.sizes());
  simd::for_items(
      rows, columns,
      [=, weights = floats_of(weight), inverses = floats_of(inverse_deviation),
       out = mutable_floats_of(results[0])](int64_t row) BATON_INLINE {
        const auto scaled = [&](int64_t i, int64_t count) BATON_INLINE {
          const Floats g = load(grads + (row * columns) + i, count);
          return weights != nullptr ? g * load(weights + i, count) : g;
        };
        Floats sum = 0;
        Floats product = 0;
        simd::for_vectors(0, columns, [&](int64_t i, int64_t count) BATON_INLINE {
          sum += scaled(i, count);
          product += scaled(i, count) * normal(row, i, count);
        });
        const float shift = simd::sum_of(sum) / static_cast<float>(columns);
        const float slope = simd::sum_of(product) / static_cast<float>(columns);
        simd::for_vectors(0, columns, [&](int64_t i, int64_t count) BATON_INLINE {
          simd::store(out + (row * columns) + i,
                      (scaled(i, count) - shift - (normal(row, i, count) * slope)) * inverses[row], count);
        });
      });
  return results;
}

std::array<at::Tensor, 5> channels_last_batch_norm(const at::Tensor& input, const at::Tensor& weight,
                                                   const at::Tensor& bias, const at::Tensor& running_mean,
                                                   const at::Tensor& running_variance, double momentum,
                                                   double eps) {
  const int64_t channels = input.size(1);
  const int64_t rows = input.numel() / channels;
  const float* x = floats_of(input);
  std::array<at::Tensor, 5> results = {new_floats(input.sizes(), input.strides()), new_floats({channels}),
                                       new_floats({channels}),
                                       new_floats({running_mean.defined() ? channels : 0}),
                                       new_floats({running_variance.defined() ? channels : 0})};
  // Around a guess at the mean, one pass gives the variance without cancellation.
  const int64_t samples = std::min<int64_t>(rows, 32);
  const int64_t spacing = rows / samples * channels;
  const auto sampled = column_sums<1>(
      samples, channels, [=](Floats* sums, int64_t row, int64_t column, int64_t count) BATON_INLINE {
        sums[0] += load(x + (row * spacing) + column, count);
      });
  float* means = mutable_floats_of(results[1]);
  for (int64_t i = 0; i < channels; ++i)
    means[i] = static_cast<float>(sampled[0][i] / static_cast<double>(samples));
  const auto totals = column_sums<2>(
      rows, channels, [=](Floats* sums, int64_t row, int64_t column, int64_t count) BATON_INLINE {
        const Floats centred = load(x + (row * channels) + column, count) - load(means + column, count);
        sums[0] += centred;
        sums[1] += centred * centred;
      });
  const Buffer factors(channels);
  float* inverses = mutable_floats_of(results[2]);
  const float* weights = floats_of(weight);
  const auto blend = [&](const float* old, float* next, int64_t i, double fresh) {
    if (old != nullptr) next[i] = static_cast<float>((momentum * fresh) + ((1 - momentum) * old[i]));
  };
  const std::array old = {floats_of(running_mean), floats_of(running_variance)};
  const std::array next = {mutable_floats_of(results[3]), mutable_floats_of(results[4])};
  const auto number = static_cast<double>(rows);
  for (int64_t i = 0; i < channels; ++i) {
    const double offset = totals[0][i] / number;
    const double variance = std::max((totals[1][i] / number) - (offset * offset), 0.0);
    means[i] = static_cast<float>(means[i] + offset);
    inverses[i] = variance == 0 && eps == 0 ? 0 : static_cast<float>(1 / std::sqrt(variance + eps));
    factors.data()[i] = weights != nullptr ? inverses[i] * weights[i] : inverses[i];
    blend(old[0], next[0], i, means[i]);
    blend(old[1], next[1], i, variance * number / (number - 1));
  }
  for_matrix(
      rows, channels,
      [=, factor = factors.data(), biases = floats_of(bias), out = mutable_floats_of(results[0])](
          int64_t i, int64_t column, int64_t count) BATON_INLINE {
        const Floats shift = biases != nullptr ? load(biases + column, count) : Floats{};
        simd::store(
            out + i,
            ((load(x + i, count) - load(means + column, count)) * load(factor + column, count)) + shift,
            count);
      });
  return results;
}

std::array<at::Tensor, 3> channels_last_batch_norm_backward(const at::Tensor& grad, const at::Tensor& input,
                                                            const at::Tensor& weight, const at::Tensor& mean,
                                                            const at::Tensor& inverse_deviation,
                                                            bool input_wanted) {
  const int64_t channels = input.size(1);
  const int64_t rows = input.numel() / channels;
  const float* grads = floats_of(grad);
  const float* inverses = floats_of(inverse_deviation);
  const auto normal = [=, x = floats_of(input), means = floats_of(mean)](int64_t i, int64_t column,
                                                                         int64_t count) BATON_INLINE {
    return (load(x + i, count) - load(means + column, count)) * load(inverses + column, count);
  };
  const auto totals = column_sums<2>(
      rows, channels, [=](Floats* sums, int64_t row, int64_t column, int64_t count) BATON_INLINE {
        const Floats g = load(grads + (row * channels) + column, count);
        sums[0] += g * normal((row * channels) + column, column, count);
        sums[1] += g;
      });
  std::array<at::Tensor, 3> results = {at::Tensor(), tensor_of(totals[0], {channels}),
                                       tensor_of(totals[1], {channels})};
  if (!input_wanted) return results;
  results[0] = is_disposable(grad) ? grad : new_floats(input.sizes(), input.strides());
  for_matrix(rows, channels,
             [=, share = 1 / static_cast<float>(rows), weights = floats_of(weight),
              slopes = floats_of(results[1]), shifts = floats_of(results[2]),
              out = mutable_floats_of(results[0])](int64_t i, int64_t column, int64_t count) BATON_INLINE {
               const Floats common =
                   (normal(i, column, count) * load(slopes + column, count)) + load(shifts + column, count);
               Floats result = (load(grads + i, count) - (common * share)) * load(inverses + column, count);
               if (weights != nullptr) result *= load(weights + column, count);
               simd::store(out + i, result, count);
             });
  return results;
}

}  // namespace baton
