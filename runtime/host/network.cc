#include "runtime/host/network.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <memory>

#include "runtime/error/user_error.h"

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

Endpoint end_of(const Descriptor& socket, decltype(getsockname) get_address) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (get_address(socket.get(), address, &length) != 0 ||
      getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw_system_error("cannot tell the address of a socket");
  }
  return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

Descriptor try_listening(const Endpoint& endpoint) {
  const Addresses address = resolve(endpoint);
  if (!address) return Descriptor();
  Descriptor listener(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address->ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0)
    return Descriptor();
  return listener;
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

Descriptor listen_at(const Endpoint& endpoint) {
  Descriptor listener = try_listening({endpoint.host.empty() ? "::" : endpoint.host, endpoint.port});
  if (!listener && endpoint.host.empty()) listener = try_listening({"0.0.0.0", endpoint.port});
  if (!listener) {
    throw UserError(fmt::format("cannot listen on port {}: {}", endpoint.port, last_system_error()),
                    "choose another port, with --rendezvous HOST:PORT or MASTER_PORT");
  }
  return listener;
}

Descriptor connect_to(const Endpoint& endpoint, double seconds) {
  const Addresses addresses = resolve(endpoint);
  // IPv4 comes first, since a host's name often also has an IPv6 address that is good on one link only.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      if (address->ai_family != family) continue;
      Descriptor connection(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
      if (connect(connection.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
        continue;
      int failure = 0;
      socklen_t length = sizeof(failure);
      if (!becomes_ready(connection, POLLOUT, seconds)) continue;
      if (getsockopt(connection.get(), SOL_SOCKET, SO_ERROR, &failure, &length) != 0 || failure != 0)
        continue;
      set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
      return connection;
    }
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
