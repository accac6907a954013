#include "runtime/engine/step/memory_use.h"

#include <c10/core/CachingDeviceAllocator.h>

#include "runtime/engine/kernels/buffer.h"

namespace baton {

std::int64_t peak_tensor_bytes(c10::Device device) {
  if (device.is_cpu()) return peak_pooled_bytes();
  return c10::getDeviceAllocator(device.type())->getDeviceStats(device.index()).allocated_bytes.front().peak;
}

}  // namespace baton
