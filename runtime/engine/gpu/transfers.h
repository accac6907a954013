#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <optional>

// All that passes between a host and its GPU during a step. With a CPU in its place, nothing is copied.

namespace baton {

/// Until a GPU has done all that it was given. Reading a number from it would also block, but where the
/// supervisor cannot see it.
void await_device(c10::Device device);

/// Does not wait. A tensor that is there already is returned as it is.
at::Tensor upload(const at::Tensor& tensor, c10::Device device);

/// Waits for the device.
at::Tensor download(const at::Tensor& tensor);

/// The work that a device's current stream has been given so far.
class StreamMark {
 public:
  explicit StreamMark(c10::Device device);

  /// Later work goes on meanwhile.
  void await() const;

 private:
  std::optional<c10::Event> event_;
};

/// The result may be read once a later StreamMark has been reached.
at::Tensor start_download(const at::Tensor& tensor);

}  // namespace baton
