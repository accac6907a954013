#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "runtime/engine/optim/options.h"

namespace baton {

class GpuKernels;

/// What may differ from weight to weight.
struct Tuning {
  double learning_rate = 0;
  double weight_decay = 0;
  /// What its own count of steps is ahead of the run's.
  std::int64_t step_offset = 0;

  auto operator<=>(const Tuning&) const = default;
};

/// SGD, Adam and AdamW as `torch.optim` defines them, in one pass over each weight.
class Optimizer {
 public:
  /// `values[i]` is updated from `gradients[i]`. Both are contiguous, and stay at their addresses.
  /// `tunings[i]` has its learning rate, and a decay that stands in for the options'. `narrow[i]`, where
  /// there is one, follows `values[i]` in its own type.
  Optimizer(const OptimizerOptions& options, std::vector<at::Tensor> values,
            std::vector<at::Tensor> gradients, std::vector<Tuning> tunings,
            std::vector<at::Tensor> narrow = {});

  /// Keeps the moments, so `options` must need the same.
  void retune(const OptimizerOptions& options, std::vector<Tuning> tunings) {
    options_ = options;
    tunings_ = std::move(tunings);
  }

  /// `number` counts from 1, and `rate_share` scales every learning rate.
  /// `gradient_scale`, where defined, is one float32 that multiplies every gradient. The gradients may
  /// change. All tensors are on the CPU.
  void step(std::int64_t number, double rate_share, const at::Tensor& gradient_scale);
  /// The same, without the host reading the scale, which is defined. Where that is NaN, no value or moment
  /// changes. `kernels` may be null.
  void step_on_gpu(std::int64_t number, double rate_share, const at::Tensor& gradient_scale,
                   const GpuKernels* kernels);

  /// One for each value, undefined where there is none: SGD's momentum, or Adam's first moment.
  const std::vector<at::Tensor>& first_moments() const { return first_moments_; }
  const std::vector<at::Tensor>& second_moments() const { return second_moments_; }

 private:
  OptimizerOptions options_for(const Tuning& tuning) const;
  /// Returns which values it has updated.
  std::vector<bool> step_by(const GpuKernels& kernels, std::int64_t number, double rate_share,
                            const at::Tensor& gradient_scale);
  /// Updates the others with LibTorch's kernels, unless `skips` is defined and holds 1.
  void step_the_rest(const std::vector<bool>& is_done, std::int64_t number, double rate_share,
                     const at::Tensor& gradient_scale, const at::Tensor& skips);

  OptimizerOptions options_;
  std::vector<Tuning> tunings_;
  std::vector<at::Tensor> values_;
  std::vector<at::Tensor> gradients_;
  std::vector<at::Tensor> narrow_;
  std::vector<at::Tensor> first_moments_;
  std::vector<at::Tensor> second_moments_;
};

}  // namespace baton
