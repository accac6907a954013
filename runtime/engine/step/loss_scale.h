#pragma once

#include <cstdint>

namespace baton {

/// Keeps float16 gradients in range by the rule of torch.amp.GradScaler. It changes alike on all ranks.
struct LossScale {
  static constexpr double kInitial = 65536;
  static constexpr double kLeast = 1.0 / 65536;
  static constexpr std::int64_t kStepsBeforeGrowth = 2000;

  double factor = kInitial;
  std::int64_t clean_steps = 0;
  /// These do not count in Adam's bias correction.
  std::int64_t skipped_steps = 0;

  void after_clean_step() {
    if (++clean_steps < kStepsBeforeGrowth) return;
    clean_steps = 0;
    factor *= 2;
  }

  /// False once the factor is so small that its size cannot be the cause.
  bool after_overflow() {
    clean_steps = 0;
    ++skipped_steps;
    factor /= 2;
    return factor >= kLeast;
  }
};

}  // namespace baton
