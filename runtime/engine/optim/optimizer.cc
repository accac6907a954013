#include "runtime/engine/optim/optimizer.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/gpu/update.h"
#include "runtime/engine/kernels/vector_math.h"

namespace baton {
namespace {

using simd::Floats;

/// The tensors of one weight. The moments are undefined where the optimizer has none.
struct Tensors {
  const at::Tensor& value;
  const at::Tensor& gradient;
  const at::Tensor& first;
  const at::Tensor& second;
};

/// The factors of one Adam step. The weight decay goes either into the gradient or into the value.
struct AdamFactors {
  double gradient_decay;
  double value_factor;
  double step_size;
  double deviation_factor;
};

AdamFactors adam_factors(const OptimizerOptions& options, std::int64_t number, double rate) {
  const bool decoupled = options.kind == OptimizerKind::adamw;
  const auto steps = static_cast<double>(number);
  return {.gradient_decay = decoupled ? 0 : options.weight_decay,
          .value_factor = decoupled ? 1 - (rate * options.weight_decay) : 1,
          .step_size = rate / (1 - std::pow(options.beta1, steps)),
          .deviation_factor = 1 / std::sqrt(1 - std::pow(options.beta2, steps))};
}

/// Calls `update(index, count, gradient)` for each vector.
template <class Update>
void update_all(const at::Tensor& gradient, float scale, const Update& update) {
  const std::int64_t elements = gradient.numel();
  const auto* gradients = gradient.const_data_ptr<float>();
  parallel_for(
      (elements + simd::lanes - 1) / simd::lanes, simd::lanes, [&](std::int64_t begin, std::int64_t end) {
        simd::vectorised([=]() BATON_INLINE {
          simd::for_vectors(begin * simd::lanes, std::min(end * simd::lanes, elements),
                            [&](std::int64_t i, std::int64_t count)
                                BATON_INLINE { update(i, count, simd::load(gradients + i, count) * scale); });
        });
      });
}

void vectorised_sgd(const Tensors& tensors, const OptimizerOptions& options, float rate, float scale) {
  auto* values = tensors.value.mutable_data_ptr<float>();
  float* velocities = tensors.first.defined() ? tensors.first.mutable_data_ptr<float>() : nullptr;
  const auto decay = static_cast<float>(options.weight_decay);
  const auto momentum = static_cast<float>(options.momentum);
  update_all(tensors.gradient, scale, [=](std::int64_t i, std::int64_t count, Floats direction) BATON_INLINE {
    const Floats value = simd::load(values + i, count);
    if (decay != 0) direction += decay * value;
    if (velocities != nullptr) {
      direction += momentum * simd::load(velocities + i, count);
      simd::store(velocities + i, direction, count);
    }
    simd::store(values + i, value - (rate * direction), count);
  });
}

void vectorised_adam(const Tensors& tensors, const OptimizerOptions& options, const AdamFactors& factors,
                     float scale) {
  auto* values = tensors.value.mutable_data_ptr<float>();
  auto* firsts = tensors.first.mutable_data_ptr<float>();
  auto* seconds = tensors.second.mutable_data_ptr<float>();
  const auto first_rate = static_cast<float>(1 - options.beta1);
  const auto second_rate = static_cast<float>(1 - options.beta2);
  const auto beta2 = static_cast<float>(options.beta2);
  const auto eps = static_cast<float>(options.eps);
  const auto decay = static_cast<float>(factors.gradient_decay);
  const auto value_factor = static_cast<float>(factors.value_factor);
  const auto step_size = static_cast<float>(factors.step_size);
  const auto deviation_factor = static_cast<float>(factors.deviation_factor);
  update_all(tensors.gradient, scale, [=](std::int64_t i, std::int64_t count, Floats gradient) BATON_INLINE {
    const Floats value = simd::load(values + i, count);
    if (decay != 0) gradient += decay * value;
    Floats first = simd::load(firsts + i, count);
    first += first_rate * (gradient - first);
    const Floats second = (beta2 * simd::load(seconds + i, count)) + (second_rate * gradient * gradient);
    const Floats deviation = (__builtin_elementwise_sqrt(second) * deviation_factor) + eps;
    simd::store(firsts + i, first, count);
    simd::store(seconds + i, second, count);
    simd::store(values + i, (value * value_factor) - (step_size * first / deviation), count);
  });
}

/// Weights that LibTorch's fused kernels update in one call.
struct Group {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> gradients;
  std::vector<at::Tensor> firsts;
  std::vector<at::Tensor> seconds;
};

void fused_step(const Group& group, const OptimizerOptions& options, std::int64_t number, double rate,
                const std::optional<at::Tensor>& skips) {
  if (options.kind == OptimizerKind::sgd && skips) {
    return at::_fused_sgd_(group.values, group.gradients,
                           options.momentum != 0 ? at::TensorList(group.firsts) : at::TensorList(),
                           options.weight_decay, options.momentum, rate, 0, false, false, false, {}, skips);
  }
  if (options.kind == OptimizerKind::sgd) {
    std::vector<at::Tensor> directions = group.gradients;
    if (options.weight_decay != 0) at::_foreach_add_(directions, group.values, options.weight_decay);
    if (options.momentum != 0) {
      at::_foreach_mul_(group.firsts, options.momentum);
      at::_foreach_add_(group.firsts, std::exchange(directions, group.firsts));
    }
    return at::_foreach_add_(group.values, directions, -rate);
  }
  const std::vector steps(group.values.size(),
                          at::full({}, number, group.values[0].options().dtype(at::kFloat)));
  if (options.kind == OptimizerKind::adamw) {
    at::_fused_adamw_(group.values, group.gradients, group.firsts, group.seconds, {}, steps, rate,
                      options.beta1, options.beta2, options.weight_decay, options.eps, false, false, {},
                      skips);
  } else {
    at::_fused_adam_(group.values, group.gradients, group.firsts, group.seconds, {}, steps, rate,
                     options.beta1, options.beta2, options.weight_decay, options.eps, false, false, {},
                     skips);
  }
}

/// In the order of UpdateFactor.
at::Tensor update_factors(const OptimizerOptions& options, std::int64_t number, double rate) {
  if (options.kind == OptimizerKind::sgd)
    return at::tensor({options.weight_decay, 1.0, rate, options.momentum, 0.0, 0.0, 0.0, 0.0}, at::kFloat);
  const AdamFactors adam = adam_factors(options, number, rate);
  return at::tensor({adam.gradient_decay, adam.value_factor, adam.step_size, 1 - options.beta1,
                     1 - options.beta2, options.beta2, adam.deviation_factor, options.eps},
                    at::kFloat);
}

/// `torch.optim` treats a complex number as two real ones.
std::vector<at::Tensor> as_real(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_complex()) tensor = at::view_as_real(tensor);
  }
  return tensors;
}

}  // namespace

Optimizer::Optimizer(const OptimizerOptions& options, std::vector<at::Tensor> values,
                     std::vector<at::Tensor> gradients, std::vector<Tuning> tunings,
                     std::vector<at::Tensor> narrow)
    : options_(options),
      tunings_(std::move(tunings)),
      values_(as_real(std::move(values))),
      gradients_(as_real(std::move(gradients))),
      narrow_(std::move(narrow)) {
  narrow_.resize(values_.size());
  const bool adam = options.kind != OptimizerKind::sgd;
  for (const at::Tensor& value : values_) {
    first_moments_.push_back(adam || options.momentum != 0 ? at::zeros_like(value) : at::Tensor());
    second_moments_.push_back(adam ? at::zeros_like(value) : at::Tensor());
  }
}

OptimizerOptions Optimizer::options_for(const Tuning& tuning) const {
  OptimizerOptions options = options_;
  options.weight_decay = tuning.weight_decay;
  return options;
}

std::vector<bool> Optimizer::step_by(const GpuKernels& kernels, std::int64_t number, double rate_share,
                                     const at::Tensor& gradient_scale) {
  std::vector<bool> updated;
  std::map<Tuning, at::Tensor> factors;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    at::Tensor& own = factors[tunings_.at(i)];
    if (!own.defined()) {
      own = upload(update_factors(options_for(tunings_[i]), number + tunings_[i].step_offset,
                                  tunings_[i].learning_rate * rate_share),
                   gradient_scale.device());
    }
    std::vector moments = {first_moments_[i], second_moments_[i]};
    std::erase_if(moments, std::not_fn(&at::Tensor::defined));
    updated.push_back(
        update_by(kernels, {values_[i], gradients_[i], moments, narrow_[i]}, own, gradient_scale));
  }
  return updated;
}

void Optimizer::step(std::int64_t number, double rate_share, const at::Tensor& gradient_scale) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const float scale = gradient_scale.defined() ? gradient_scale.item<float>() : 1;
  std::vector<bool> is_done(values_.size());
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].scalar_type() != at::kFloat) continue;
    const Tensors tensors{values_[i], gradients_[i], first_moments_[i], second_moments_[i]};
    const OptimizerOptions options = options_for(tunings_.at(i));
    const double learning_rate = tunings_[i].learning_rate * rate_share;
    options_.kind == OptimizerKind::sgd
        ? vectorised_sgd(tensors, options, static_cast<float>(learning_rate), scale)
        : vectorised_adam(tensors, options,
                          adam_factors(options, number + tunings_[i].step_offset, learning_rate), scale);
    if (narrow_[i].defined()) narrow_[i].copy_(values_[i]);
    is_done[i] = true;
  }
  step_the_rest(is_done, number, rate_share, gradient_scale, {});
}

void Optimizer::step_on_gpu(std::int64_t number, double rate_share, const at::Tensor& gradient_scale,
                            const GpuKernels* kernels) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  step_the_rest(kernels != nullptr ? step_by(*kernels, number, rate_share, gradient_scale)
                                   : std::vector<bool>(values_.size()),
                number, rate_share, gradient_scale, gradient_scale.isnan().to(at::kFloat).squeeze());
}

void Optimizer::step_the_rest(const std::vector<bool>& is_done, std::int64_t number, double rate_share,
                              const at::Tensor& gradient_scale, const at::Tensor& skips) {
  std::map<std::pair<c10::ScalarType, Tuning>, Group> groups;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (is_done[i]) continue;
    Group& group = groups[{values_[i].scalar_type(), tunings_.at(i)}];
    group.values.push_back(values_[i]);
    group.gradients.push_back(gradients_[i]);
    group.firsts.push_back(first_moments_[i]);
    group.seconds.push_back(second_moments_[i]);
  }
  for (auto& [kind, group] : groups) {
    if (gradient_scale.defined()) at::_foreach_mul_(group.gradients, gradient_scale.squeeze());
    fused_step(group, options_for(kind.second), number + kind.second.step_offset,
               kind.second.learning_rate * rate_share, skips.defined() ? std::optional(skips) : std::nullopt);
  }
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (!is_done[i] && narrow_[i].defined()) narrow_[i].copy_(values_[i]);
  }
}

}  // namespace baton
