#pragma once

#include <c10/core/Device.h>

#include <bitset>
#include <cstdint>
#include <string_view>

namespace baton {

/// A way to be faster that can be turned off to measure its worth. None changes a result beyond rounding.
enum class Lever : std::uint8_t {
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

class Levers {
 public:
  /// All that the device has, apart from those that `disabled` lists between commas, or `all`.
  Levers(c10::DeviceType device, std::string_view disabled);
  /// Takes the list from BATON_DISABLE.
  explicit Levers(c10::DeviceType device);

  bool on(Lever lever) const { return !off_[static_cast<std::size_t>(lever)]; }
  void turn_off(Lever lever) { off_.set(static_cast<std::size_t>(lever)); }

 private:
  std::bitset<static_cast<std::size_t>(Lever::cudnn) + 1> off_;
};

}  // namespace baton
