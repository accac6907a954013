#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace baton {

/// The most bytes that this process's tensors on `device` have taken at once.
std::int64_t peak_tensor_bytes(c10::Device device);

}  // namespace baton
