#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace baton {

/// Where a rank met an infinity or a NaN.
struct NotFiniteSite {
  int chunk = 0;
  bool forward = false;
  /// Such as "the loss".
  std::string what;

  /// Such numbers spread forwards and then backwards, so the least of these is nearest to the cause.
  std::int64_t order() const;
};

/// A step's gradients are not finite.
class NotFinite : public std::runtime_error {
 public:
  NotFinite(std::int64_t step, const NotFiniteSite& first);

  std::int64_t step() const { return step_; }
  std::int64_t order() const { return order_; }

 private:
  std::int64_t step_;
  std::int64_t order_;
};

/// `tensor` is contiguous. Off the CPU, this waits for the device.
bool all_finite(const at::Tensor& tensor);

}  // namespace baton
