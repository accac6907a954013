#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>

// Float32 on the CPU, with results as the operators of the same names give them. Weights, biases and
// statistics are contiguous, and those that are optional there may be undefined here.

namespace baton {

/// The sums down the columns of a dense matrix with that many of them.
at::Tensor sum_rows(const at::Tensor& dense, std::int64_t columns);

/// Over the last `axes` axes of a contiguous input.
std::array<at::Tensor, 3> layer_norm(const at::Tensor& input, std::int64_t axes, const at::Tensor& weight,
                                     const at::Tensor& bias, double eps);

std::array<at::Tensor, 3> layer_norm_backward(const at::Tensor& grad, const at::Tensor& input,
                                              std::int64_t axes, const at::Tensor& mean,
                                              const at::Tensor& inverse_deviation, const at::Tensor& weight,
                                              std::array<bool, 3> wanted);

/// `baton::batch_norm`, for an input that has its channels innermost.
std::array<at::Tensor, 5> channels_last_batch_norm(const at::Tensor& input, const at::Tensor& weight,
                                                   const at::Tensor& bias, const at::Tensor& running_mean,
                                                   const at::Tensor& running_variance, double momentum,
                                                   double eps);

/// In training mode. `grad` lies as the input does, and is overwritten if nothing else holds it.
std::array<at::Tensor, 3> channels_last_batch_norm_backward(const at::Tensor& grad, const at::Tensor& input,
                                                            const at::Tensor& weight, const at::Tensor& mean,
                                                            const at::Tensor& inverse_deviation,
                                                            bool input_wanted);

}  // namespace baton
