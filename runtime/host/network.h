#pragma once

#include <cstdint>
#include <string>

#include "runtime/file/descriptor.h"

namespace baton {

constexpr const char* kLoopback = "127.0.0.1";

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;

  /// Reads `HOST:PORT` or `[IPV6]:PORT`. Throws a UserError.
  static Endpoint parse(const std::string& text);
};

/// An empty host stands for every address, and port 0 for any that is free. Throws a UserError.
Descriptor listen_at(const Endpoint& endpoint);
/// Both give no descriptor if there is no connection within `seconds`.
Descriptor connect_to(const Endpoint& endpoint, double seconds);
Descriptor accept_from(const Descriptor& listener, double seconds);

/// With a numeric host.
Endpoint own_end_of(const Descriptor& socket);
Endpoint far_end_of(const Descriptor& socket);

}  // namespace baton
