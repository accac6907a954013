#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>

// Counts what would be slow on a GPU, while a CPU runs in its place.

namespace baton {

/// Neither LibTorch nor the tracer uses this key.
inline constexpr c10::DispatchKey kEmulation = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

struct EmulatedCosts {
  /// Waits of the host that leave the device without work.
  std::int64_t synchronizations = 0;
  /// Multiplies in half precision that cuBLAS's fast kernels do not take, for a leading dimension.
  std::int64_t unaligned_matmuls = 0;
};

/// Of this thread so far.
EmulatedCosts emulated_costs();

/// While it lives, this thread's operators count as a GPU's.
struct OnEmulatedGpu {
  c10::impl::IncludeDispatchKeyGuard guard{kEmulation};
};

/// While it lives, they work on tensors that would be the host's.
struct OnHost {
  c10::impl::ExcludeDispatchKeyGuard guard{kEmulation};
};

/// Throws while a graph is recorded, as CUDA does.
void note_synchronization();
void note_matmul(const at::Tensor& left, const at::Tensor& right);

}  // namespace baton
