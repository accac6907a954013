#include "runtime/engine/gpu/transfers.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/transport/activity.h"

namespace baton {

void await_device(c10::Device device) {
  if (device.is_cpu()) return note_synchronization();
  const Waiting waiting(Activity::kDevice);
  const c10::impl::VirtualGuardImpl runtime(device.type());
  runtime.synchronizeStream(runtime.getStream(device));
}

at::Tensor upload(const at::Tensor& tensor, c10::Device device) {
  if (!tensor.is_cpu() || device.is_cpu()) return tensor;
  return tensor.contiguous().pin_memory().to(device, /*non_blocking=*/true);
}

at::Tensor download(const at::Tensor& tensor) {
  await_device(tensor.device());
  return tensor.cpu();
}

StreamMark::StreamMark(c10::Device device) {
  if (!device.is_cpu())
    event_.emplace(device.type()).record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

void StreamMark::await() const {
  if (!event_) return;
  const Waiting waiting(Activity::kDevice);
  event_->synchronize();
}

at::Tensor start_download(const at::Tensor& tensor) { return tensor.to(at::kCPU, /*non_blocking=*/true); }

}  // namespace baton
