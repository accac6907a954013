#include "runtime/engine/transport/nccl.h"

#ifdef BATON_CUDA

#define USE_C10D_NCCL
#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace baton {

// Making a pair's communicator, and loading a kernel on its first use, both block the host until open
// messages are done. The ranks' programs are proved to end even if every message blocks, so neither needs a
// warm-up.
BackendFactory nccl_backend(bool only_loopback) {
  if (only_loopback) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  // The supervisor, not LibTorch's monitor, ends a run.
  setenv("TORCH_NCCL_ENABLE_MONITORING", "0", /*replace=*/0);
  // Only the order in which the host starts messages is proved, so each GPU must keep to it across
  // communicators.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/0);
  return [](const c10::intrusive_ptr<c10d::Store>& store, int rank, int ranks) {
    auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
    options->timeout = kLongestMessageWait;
    return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, ranks, options);
  };
}

}  // namespace baton

#else

baton::BackendFactory baton::nccl_backend(bool /*only_loopback*/) { return nullptr; }

#endif
