#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

enum class Distribution : std::uint8_t { uniform, normal, bernoulli, dropout };

/// Counter-based random numbers of the shape [outer, samples, inner]. An element depends only on `seed`,
/// `step`, `operation`, its sample counted from `first_sample`, and its place in that sample.
struct RandomNumbers {
  Distribution distribution = Distribution::uniform;
  /// Of a zero, for dropout.
  double probability = 0;
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  std::int64_t operation = 0;
  std::int64_t first_sample = 0;
  std::int64_t outer = 1;
  std::int64_t samples = 1;
  std::int64_t inner = 1;
  /// If not empty, the samples' numbers in place of those from `first_sample` on.
  std::span<const std::int64_t> sample_numbers;
  /// If not empty, a sample's elements are as many runs of one length, and these are the places at which they
  /// start.
  std::vector<std::int64_t> starts;
};

at::Tensor draw(const RandomNumbers& draws, const at::TensorOptions& options);

/// The same values from ATen's integer operators alone, which is what devices other than CPUs run.
at::Tensor draw_portably(const RandomNumbers& draws, const at::TensorOptions& options);

}  // namespace baton
