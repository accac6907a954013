#pragma once

#include <string>

#include "runtime/engine/transport/backend.h"

namespace baton {

/// Makes Gloo groups that listen on `address` alone. Unless that is the loopback address, the interface
/// that GLOO_SOCKET_IFNAME names takes its place.
BackendFactory gloo_backend(const std::string& address);

}  // namespace baton
