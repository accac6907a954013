#pragma once

#include <memory>

#include "runtime/engine/transport/transport.h"

namespace baton {

/// For emulating NCCL, which may read and write a message at any time until it is waited for. Here what is to
/// be filled holds NaN until then, and it is an error to have changed what is sent.
std::unique_ptr<Transport> deferring_transport(std::unique_ptr<Transport> inner);

}  // namespace baton
