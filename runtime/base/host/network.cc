#include "runtime/base/host/network.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <memory>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const Endpoint& endpoint) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status =
      getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &wanted, &found);
  return {status == 0 ? found : nullptr, freeaddrinfo};
}

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof(value));
}

bool becomes_ready(const Descriptor& socket, short event, double seconds) {
  pollfd watched{.fd = socket.get(), .events = event};
  return poll(&watched, 1, static_cast<int>(seconds * 1000)) == 1;
}

Endpoint numeric(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    throw_system_error("cannot spell an address");
  return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

Endpoint end_of(const Descriptor& socket, decltype(getsockname) get_address) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof(storage);
  if (get_address(socket.get(), address, &length) != 0)
    throw_system_error("cannot tell the address of a socket");
  return numeric(address, length);
}

}  // namespace

Endpoint Endpoint::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  Endpoint endpoint{.host = text.substr(0, colon)};
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']'))
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  const char* end = text.data() + text.size();
  if (colon == std::string::npos || std::from_chars(text.data() + colon + 1, end, endpoint.port).ptr != end ||
      endpoint.port == 0 || endpoint.host.empty()) {
    throw UserError(fmt::format("'{}' is no address and port", text),
                    "pass --rendezvous HOST:PORT, such as node01:29500");
  }
  return endpoint;
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

std::vector<std::string> addresses_of(const std::string& host) {
  const Addresses found = resolve({host});
  std::vector<std::string> addresses;
  // A host's name often also has an IPv6 address that is good on one link only.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* address = found.get(); address != nullptr; address = address->ai_next) {
      if (address->ai_family == family)
        addresses.push_back(numeric(address->ai_addr, address->ai_addrlen).host);
    }
  }
  return addresses;
}

std::optional<std::string> own_address_towards(const std::string& host) {
  for (const std::string& each : addresses_of(host)) {
    const Addresses address = resolve({each, 1});
    if (!address) continue;
    // Connecting a socket for datagrams only chooses the route.
    const Descriptor route(socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (connect(route.get(), address->ai_addr, address->ai_addrlen) == 0) return own_end_of(route).host;
  }
  return std::nullopt;
}

Descriptor listen_at(const Endpoint& endpoint) {
  const Addresses address = resolve(endpoint);
  Descriptor listener(address ? socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1);
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (listener && bind(listener.get(), address->ai_addr, address->ai_addrlen) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0)
    return listener;
  const bool is_foreign = !listener || errno == EADDRNOTAVAIL;
  throw UserError(fmt::format("cannot listen on port {} of {}: {}", endpoint.port, endpoint.host,
                              is_foreign ? "that is no address of this host" : last_system_error()),
                  is_foreign
                      ? "give rank 0 an address of its own host, with --rendezvous HOST:PORT or MASTER_ADDR"
                      : "choose another port, with --rendezvous HOST:PORT or MASTER_PORT");
}

Descriptor connect_to(const Endpoint& endpoint, double seconds) {
  for (const std::string& each : addresses_of(endpoint.host)) {
    const Addresses address = resolve({each, endpoint.port});
    if (!address) continue;
    Descriptor connection(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connect(connection.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
      continue;
    int failure = 0;
    socklen_t length = sizeof(failure);
    if (!becomes_ready(connection, POLLOUT, seconds)) continue;
    if (getsockopt(connection.get(), SOL_SOCKET, SO_ERROR, &failure, &length) != 0 || failure != 0) continue;
    set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    return connection;
  }
  return Descriptor();
}

Descriptor accept_from(const Descriptor& listener, double seconds) {
  if (!becomes_ready(listener, POLLIN, seconds)) return Descriptor();
  Descriptor connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  return connection;
}

Endpoint own_end_of(const Descriptor& socket) { return end_of(socket, getsockname); }

Endpoint far_end_of(const Descriptor& socket) { return end_of(socket, getpeername); }

}  // namespace baton
