#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/file/descriptor.h"

namespace baton {

constexpr const char* kLoopback = "127.0.0.1";

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;

  /// Reads `HOST:PORT` or `[IPV6]:PORT`. Throws a UserError.
  static Endpoint parse(const std::string& text);
};

/// Of a numeric address.
bool is_loopback(const std::string& address);
/// The numeric addresses of a host, those of IPv4 first.
std::vector<std::string> addresses_of(const std::string& host);
/// The one of this machine's addresses from which it would reach `host`. Sends nothing.
std::optional<std::string> own_address_towards(const std::string& host);

/// Listens on that numeric address alone. Port 0 stands for any that is free. Throws a UserError.
Descriptor listen_at(const Endpoint& endpoint);
/// Both give no descriptor if there is no connection within `seconds`.
Descriptor connect_to(const Endpoint& endpoint, double seconds);
Descriptor accept_from(const Descriptor& listener, double seconds);

/// With a numeric host.
Endpoint own_end_of(const Descriptor& socket);
Endpoint far_end_of(const Descriptor& socket);

}  // namespace baton
