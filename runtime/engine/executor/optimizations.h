#pragma once

#include <c10/core/Device.h>

#include <bitset>
#include <cstdint>
#include <string_view>

namespace baton {

/// A way to be faster that can be turned off to measure its worth. None changes a result beyond rounding.
enum class Optimization : std::uint8_t {
  matmul,
  convolution,
  attention,
  normalization,
  pooling,
  pointwise,
  joining,
  packing,
  accumulation,
  batching,
  codegen,
  cudnn,
};

class Optimizations {
 public:
  /// All that the device has, apart from those that `disabled` lists between commas, or `all`.
  Optimizations(c10::DeviceType device, std::string_view disabled);
  /// Takes the list from BATON_DISABLE.
  explicit Optimizations(c10::DeviceType device);

  bool on(Optimization optimization) const { return !off_[static_cast<std::size_t>(optimization)]; }
  void turn_off(Optimization optimization) { off_.set(static_cast<std::size_t>(optimization)); }

 private:
  std::bitset<static_cast<std::size_t>(Optimization::cudnn) + 1> off_;
};

}  // namespace baton
