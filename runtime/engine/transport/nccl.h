#pragma once

#include "runtime/engine/transport/backend.h"

namespace baton {

/// Null unless this is the CUDA build. It works on the current GPU, and with `only_loopback` it listens on no
/// outside address.
BackendFactory nccl_backend(bool only_loopback);

}  // namespace baton
